"""Repeats, sweeps, live comparisons and named cases."""

import csv
import json
import signal
from xml.etree import ElementTree

import openpyxl
import pytest
from support import Outcome, cli, free_port, wait_for

from benchclient.features.sweep.search import Strategy, Trial, find_knee


def searched(passes, *, start=1, whole=True, most=4096):
    strategy, trials = Strategy([start], True, whole, most, True), []
    while (load := strategy.next_load(trials)) is not None:
        trials.append(Trial(load, passes(load, [one.load for one in trials].count(load))))
    return strategy.best(trials), [trial.load for trial in trials]


def test_without_figures_a_search_doubles_then_halves_then_confirms():
    assert searched(lambda load, _: load <= 6) == (6, [1, 2, 4, 8, 6, 7, 6])
    assert searched(lambda load, _: load <= 6, start=64)[0] == 6
    assert searched(lambda load, _: False) == (None, [1])
    assert searched(lambda load, _: True, most=10) == (10, [1, 2, 4, 8, 10, 10])
    assert 1000 / 1.05 <= searched(lambda load, _: load <= 1000)[0] <= 1000


def test_a_winner_that_fails_its_second_run_gives_way():
    assert searched(lambda load, before: load <= (5 if before else 6))[0] == 5


@pytest.mark.parametrize("limit", [0.3, 37.0])
def test_a_rate_is_found_within_five_percent(limit):
    assert limit / 1.05 <= searched(lambda load, _: load <= limit, whole=False)[0] <= limit


def test_the_knee_is_where_throughput_stops_paying_for_latency():
    points = [(load, min(load, 8) * 10, max(load / 8, 1) * 100) for load in (1, 4, 8, 16, 32)]
    assert (find_knee(points), find_knee(points[:3])) == (8, None)


@pytest.fixture
def sweep(tmp_path):
    def start(server, *flags):
        usual = ("--url", server.url, "--dataset", "sample", "--warmup", 0, "--out", "sweep")
        done = cli("sweep", *usual, *flags, cwd=tmp_path)
        path = tmp_path / "sweep" / "sweep.json"
        return done, json.loads(path.read_bytes()) if path.exists() else None

    return start


@pytest.mark.slow
def test_six_slots_are_found(sweep, simulator, tmp_path):
    server = simulator("--slots", 6, "--ttft-ms", 20, "--itl-ms", 100, "--output-tokens", 5)
    flags = ("--search", "concurrency", "--slo", "ttft_p99<200ms", "--requests", "2x")
    done, result = sweep(server, *flags, "--devices", 2, "--label", "=1+1")
    assert (done.code, result["best"]) == (0, {"concurrency": 6, "rate": None})
    assert result["knee"]["concurrency"] == 6 and "confirmed by a second run" in done.out
    assert max(map(len, done.out.splitlines())) <= 100

    with (tmp_path / "sweep" / "acceptance.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    outcomes = [(row["Concurrency"], row["Result"]) for row in rows]
    assert outcomes == [*((n, "pass") for n in "166"), ("7", "FAIL"), ("8", "FAIL")]
    assert rows[0]["Target"].startswith("ttft_p99<200ms")
    *_, steps, about = openpyxl.load_workbook(tmp_path / "sweep" / "acceptance.xlsx").worksheets
    cells = dict(zip(*list(steps.values)[:2], strict=True))
    assert cells["Output tokens/s"] == float(rows[0]["Output tokens/s"])
    assert cells["Output tokens/s per device"] == pytest.approx(cells["Output tokens/s"] / 2, 1e-3)
    assert about["A1"].value == "Simulated sweep: =1+1"
    assert cli("report", "sweep", cwd=tmp_path).out == done.out
    command = "benchclient sweep --concurrency 1 --search concurrency --max-load 4096 --url"
    assert command in (tmp_path / "sweep" / "report.md").read_text("utf-8")


def test_each_step_takes_fresh_prompts_and_the_sweep_is_repeatable(sweep, scripted, tmp_path):
    servers = scripted(), scripted()
    for server, out in zip(servers, ("sweep", "again"), strict=True):
        done, result = sweep(server, "--concurrency", "1,2,4", "--requests", "4x", "--out", out)
    first, second = ([post.prompt for post in server.posts] for server in servers)
    assert len(set(first)) == 28 and set(first[4:12]) == set(second[4:12])
    assert (done.code, [step["concurrency"] for step in result["steps"]]) == (0, [1, 2, 4])


def test_a_list_of_rates_where_none_meets_the_slo(sweep, scripted):
    done, result = sweep(scripted(), "--rate", "20,40", "--requests", 4, "--slo", "e2e_max<0.001ms")
    assert (done.code, result["best"], [step["rate"] for step in result["steps"]]) == (
        1,
        None,
        [20, 40],
    )


def test_a_sweep_resumes_where_it_was_interrupted(sweep, scripted, background):
    server = scripted(lambda request: request.hang() if request.number == 3 else request.say("a"))
    flags = ("--concurrency", "1,2", "--requests", 3)
    process = background(
        "sweep", "--url", server.url, "--dataset", "sample", "--warmup", 0, "--out", "sweep", *flags
    )
    wait_for(lambda: len(server.posts) == 6)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130 and "--out sweep" in process.communicate()[1]
    assert "--max-tokens 512, not 9" in sweep(server, *flags, "--max-tokens", 9)[0].err
    done, result = sweep(server, *flags)
    assert (done.code, result["status"], len(server.posts)) == (0, "complete", 9)
    assert [step["folder"] for step in result["steps"]] == [
        "step-01-concurrency-1",
        "step-02-concurrency-2-try-2",
    ]
    assert {post.prompt for post in server.posts[3:6]} == {post.prompt for post in server.posts[6:]}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "Give the loads"),
        (("--search", "rate"), "needs an --slo"),
        (("--concurrency", "1,2", "--rate", "1,2"), "not as both"),
        (("--concurrency", "1,x"), "--concurrency takes a whole number"),
    ],
)
def test_a_sweep_that_makes_no_sense(sweep, scripted, flags, words):
    done, result = sweep(scripted(), *flags)
    assert (done.code, result) == (2, None) and words in done.err


def test_repeats_take_the_next_slice(run, scripted):
    server = scripted()
    done = run(server, "--repeat", 3, "--requests", 5)
    assert sorted(path.name for path in done.folder.iterdir()) == [
        "repeats.json",
        "run-1",
        "run-2",
        "run-3",
    ]
    assert (done.code, len({post.prompt for post in server.posts})) == (0, 15)
    assert run(server, "--repeat", 3, "--out", done.folder).code == 2
    assert run(server, "--out", done.folder).code == 2
    assert cli("report", done.folder).out.count("5 of 5 requests") == 3


def test_versus_alternates_the_same_prompts_and_gates(scripted, simulator, tmp_path):
    fast = scripted(lambda request: request.say("a", "b", wait=0.05))
    slow = scripted(lambda request: request.say("a", "b", wait=0.15))
    flags = ("--dataset", "sample", "--requests", 12, "--warmup", 0, "--concurrency", 4)
    flags += ("--out", "both", "--json", "verdict.json")
    each = ("--model", "x", "--model", "y", "--api-key", "first-key", "--api-key", "")
    env = {"BENCHCLIENT_API_KEY": "usual"}
    done = cli("versus", fast.url, slow.url, *flags, *each, cwd=tmp_path, env=env)
    verdict = json.loads((tmp_path / "verdict.json").read_text())["verdict"]
    assert (done.code, verdict) == (1, "regressed")
    turns = sorted((post.at, post.body["model"]) for post in fast.posts + slow.posts)
    assert "".join(model for _, model in turns[::12]) == "xyyxxy"
    assert {post.prompt for post in fast.posts[12:24]} == {
        post.prompt for post in slow.posts[12:24]
    }
    keys = fast.posts[0].headers["Authorization"], slow.posts[0].headers["Authorization"]
    assert keys == ("Bearer first-key", None)
    assert (tmp_path / "both" / "comparison.html").exists()


def test_versus_checks_every_server_first(scripted, tmp_path):
    server, locked = scripted(), scripted(pages={"/v1/models": (401, {"error": "wrong key"})})
    flags = ("--dataset", "sample", "--ready-timeout", 0, "--regex", "a+")
    for second, code, words in (
        ([f"127.0.0.1:{free_port()}"], 3, "not ready"),
        ([locked.url], 2, "--api-key"),
        ([server.url, "--protocol", "openai-chat", "--protocol", "triton"], 2, "triton has no"),
    ):
        done = cli("versus", server.url, *second, *flags, cwd=tmp_path)
        assert (done.code, server.posts, list(tmp_path.glob("results/*"))) == (code, [], [])
        assert words in done.err


def test_an_interrupted_versus_leaves_its_finished_rounds_to_compare(
    scripted, background, tmp_path
):
    first = scripted(lambda request: request.hang() if request.number == 2 else request.say("a"))
    flags = ("--dataset", "sample", "--requests", 2, "--warmup", 0, "--out", "both")
    process = background("versus", first.url, scripted().url, *flags, "--label", "x")
    wait_for(lambda: len(first.posts) == 4)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    assert "benchclient compare both/1-x-1 both/2-x-2\n" in process.communicate()[1]
    folder = tmp_path / "both"
    runs = {str(path.parent.relative_to(folder)) for path in folder.rglob("run.json")}
    assert runs == {"1-x-1/run-1", "2-x-2/run-1", "unfinished/1-x-1", "unfinished/2-x-2"}


def test_cases_go_on_after_a_failure_and_share_one_junit_file(scripted, tmp_path):
    server = scripted()
    (tmp_path / "night.toml").write_text(
        f"""
        url = "{server.url}"
        dataset = "sample"
        requests = 2
        [cases.broken]
        dataset = "nowhere"
        [cases.strict]
        slo = ["ttft_p50<0.001ms"]
        [cases."中文 <case>"]
        max_tokens = 7
        repeat = 2
    """,
        encoding="utf-8",
    )
    done = cli("run", "--config", "night.toml", "--warmup", 0, "--out", "night", cwd=tmp_path)
    assert done.code == 2 and "1 of 3 cases passed" in done.out
    assert [post.body["max_tokens"] for post in server.posts] == [512] * 2 + [7] * 4
    suites = ElementTree.parse(tmp_path / "night" / "junit.xml").getroot()
    assert [(one.get("name"), one.get("errors"), one.get("failures")) for one in suites] == [
        ("broken", "1", "0"),
        ("strict", "0", "1"),
        ("中文 <case>.run-1", "0", "0"),
        ("中文 <case>.run-2", "0", "0"),
    ]
    assert Outcome(0, "", "", tmp_path / "night" / "strict").summary["label"] == "strict"
    assert cli("run", "--config", "night.toml", "--case", "strict", cwd=tmp_path).code == 1


def test_a_case_with_a_finding_is_no_plain_pass(simulator, tmp_path):
    server = simulator("--output-tokens", 20, "--itl-ms", 30, "--garble", "replacement")
    config = f'url = "{server.url}"\ndataset = "sample"\nrequests = 20\n[cases.answers]\n'
    (tmp_path / "accept.toml").write_text(config)
    done = cli("run", "--config", "accept.toml", "--out", "all", cwd=tmp_path)
    assert done.code == 0 and "Read the remarks on answers." in done.out
    page = (tmp_path / "all" / "report.html").read_text("utf-8")
    assert 'href="answers/report.html"' in page and "garbled" in page
    checks = ElementTree.parse(tmp_path / "all" / "junit.xml")
    assert "garbled" in checks.find(".//*[@name='nothing unusual']/skipped").get("message")


def test_a_step_in_which_the_server_went_down_is_tried_again(sweep, scripted):
    def script(request):
        if request.number in (2, 3):
            request.server.pages["/health"] = (503, b"")
            request.answer(502, b"gone")
        else:
            request.say("a")

    server = scripted(script)
    flags = ("--search", "concurrency", "--max-load", 2, "--requests", 2, "--slo", "e2e_p50<9s")
    assert sweep(server, *flags, "--ready-timeout", 0)[0].code == 3
    del server.pages["/health"]
    assert sweep(server, *flags)[1]["best"]["concurrency"] == 2


def test_versus_keeps_each_runs_own_gates(scripted, tmp_path):
    flags = ("--dataset", "sample", "--requests", 2, "--rounds", 1, "--slo", "e2e_p50<0.001ms")
    done = cli("versus", scripted().url, scripted().url, *flags, "--force", cwd=tmp_path)
    assert done.code == 1 and "round 1: End-to-end p50 was" in done.out
