"""Folders that earlier releases wrote. They are never edited: each must open, whole, for good.

tests/contract/freeze.py adds a release's folders. `1` and `1-cluster` are single runs from before.
"""

import csv
import json
import re
import shlex
import shutil
from urllib.parse import urlsplit

import msgspec
import openpyxl
import pytest
from support import ROOT, cli, read_lines

import benchclient
from benchclient.store.folder import read_manifest, read_records

FORMATS = ROOT / "tests" / "formats"
RELEASES = sorted(path.parent for path in FORMATS.glob("*/commands.json"))
WITH_TOPICS = [release for release in RELEASES if (release / "search").exists()]
RUNS = [
    *(path.parent for path in FORMATS.glob("*/run.json")),
    *FORMATS.glob("*/runs/*"),
    *FORMATS.glob("*/interrupted-sweep/step-02*"),
    *FORMATS.glob("*/repeats/run-*"),
    *(path.parent for path in FORMATS.glob("*/cases/*/run.json")),
]
WORDING = ("message", "missed")
# 0.1.0 counted the requests that began in the steady window, which under overload is too many.
CORRECTED = "/throughput/steady/requests_per_s"


def read(path):
    return json.loads(path.read_bytes())


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def differences(new, old, at=""):
    """Keys may be added, and wording may change. No figure may."""
    if at.endswith(CORRECTED):
        return []
    if at == "/warnings":
        new, old = (sorted(one, key=lambda warning: warning["code"]) for one in (new, old))
    if at == "/differences":  # a later release may name more settings
        new = [one for one in new if one["name"] in {known["name"] for known in old}]
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        pairs = [(key, new[key], old[key]) for key in old if key not in WORDING]
    elif isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        pairs = zip(range(len(old)), new, old, strict=True)
    else:
        same = not isinstance(old, dict | list) and new == pytest.approx(old)
        return [] if same else [f"{at}: {old} is now {new}"]
    return [found for key, *pair in pairs for found in differences(*pair, f"{at}/{key}")]


def pace(path):
    """Commands take a while, so the quick tests give them only the oldest folders."""
    return [pytest.mark.slow] if any(map(path.is_relative_to, RELEASES[1:])) else []


def named(path):
    return str(path.relative_to(FORMATS))


def each(cases_of):
    """Parametrizes a test with every release, and each case that the release stored."""
    cases = [
        pytest.param(release, name, case, id=f"{release.name}-{name}", marks=pace(release))
        for release in RELEASES
        for name, case in cases_of(release).items()
    ]
    return pytest.mark.parametrize(("release", "name", "case"), cases)


def with_commands(name, paths):
    cases = [pytest.param(path, id=named(path), marks=pace(path)) for path in sorted(paths)]
    return pytest.mark.parametrize(name, cases)


every_release = with_commands("release", RELEASES)
with_topics = pytest.mark.parametrize("release", WITH_TOPICS, ids=named)


@pytest.fixture
def copy(release, tmp_path):
    return shutil.copytree(release, tmp_path / "copy")


def read_table(path):
    if path.suffix == ".jsonl":
        return read_lines(path)
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    names, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_no_release_is_missing():
    assert {"0.1.0", "0.2.0"} <= {release.name for release in RELEASES}
    assert RELEASES[1:] == WITH_TOPICS


def test_no_stored_file_names_a_folder_of_the_machine_that_wrote_it():
    texts = [path for path in FORMATS.rglob("*.*") if path.is_file() and path.suffix != ".xlsx"]
    absolute = re.compile(rb"(?<![\w/.])/(work|home|root|tmp|Users)/")
    assert [named(path) for path in texts if absolute.search(path.read_bytes())] == []


@pytest.mark.parametrize("stored", sorted(RUNS), ids=named)
def test_every_stored_value_is_read(stored):
    """Also those that no figure is made from. A reader would skip a key that it does not know."""
    lines = read_lines(stored / "records.jsonl")
    records = [msgspec.structs.asdict(record) for record in read_records(stored)]
    assert differences(as_json(records), lines) == []
    manifest = msgspec.structs.asdict(read_manifest(stored))
    assert differences(as_json(manifest), read(stored / "run.json")) == []


@pytest.mark.parametrize("stored", sorted(RUNS), ids=named)
def test_a_stored_run_opens_with_the_same_figures(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    before = read(stored / "summary.json")
    (folder / "summary.json").unlink()
    run = benchclient.load(folder)
    assert differences(run.summary, before) == []
    assert len(run.frame) == before["requests"]["sent"]


@with_commands("stored", RUNS)
def test_a_stored_run_is_reported_and_compared(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    before = read(stored / "summary.json")
    (folder / "summary.json").unlink()
    assert cli("report", folder).code == 0
    assert differences(read(folder / "summary.json"), before) == []
    comparable = before["status"] == "complete" and before["client"]["trusted"]
    force = [] if before.get("validity", {"valid": True})["valid"] else ["--force"]
    assert cli("compare", folder, folder, *force).code == (0 if comparable else 2)


@every_release
@pytest.mark.parametrize("name", ["exam", "chinese"])
@pytest.mark.parametrize("lang", ["en", "zh"])
def test_a_warning_that_only_the_run_knew_is_still_shown(copy, name, lang):
    folder = copy / "runs" / name
    (stored,) = read(folder / "run.json")["notices"]
    shown = cli("report", folder, "--lang", lang).out
    warnings = {one["code"]: one["message"] for one in read(folder / "summary.json")["warnings"]}
    if "template" not in stored:  # with only its message, it cannot be worded again
        assert warnings[stored["code"]] == stored["message"]
    assert "".join(warnings[stored["code"]].split()) in "".join(shown.split())


@each(lambda release: read(release / "commands.json")["judged"])
def test_stored_runs_are_judged_as_their_release_judged_them(release, name, case, copy):
    before = read(release / "judged" / f"{name}.json")
    done = cli(*shlex.split(case), "--json", "now.json", cwd=copy)
    assert done.code == before.get("exit_code", 0)
    now = json.loads((copy / "now.json").read_text("utf-8").replace(f"{copy}/", ""))
    assert differences(now, before) == []


@every_release
@pytest.mark.parametrize("name", ["sweep", "interrupted-sweep"])
def test_a_stored_sweep_opens_with_the_same_figures(release, copy, name):
    (copy / name / "acceptance.csv").unlink()
    assert cli("report", copy / name).code == 0
    before, now = (read_table(folder / name / "acceptance.csv") for folder in (release, copy))
    assert differences(now, before) == []


@every_release
def test_an_interrupted_sweep_resumes_at_its_unfinished_step(copy, scripted):
    server, path = scripted(), copy / "interrupted-sweep" / "sweep.json"
    before = read(path)
    # A sweep resumes only at the same address, with its data set at the same absolute path.
    here = {"url": server.url, "dataset": str(copy / before["spec"]["dataset"])}
    path.write_text(json.dumps(before | {"spec": before["spec"] | here}))
    command = shlex.split(read(copy / "commands.json")["sweep"])
    assert cli(*command, "--url", server.url, "--out", path.parent, cwd=copy).code == 0
    after = read(path)
    assert (before["status"], after["status"]) == ("interrupted", "complete")
    assert [step["concurrency"] for step in after["steps"]] == [1, 2, 4]
    assert differences(after["steps"][:1], before["steps"]) == []
    assert len(server.posts) == 8  # four for each step that was left


@each(lambda release: read(release / "commands.json")["generate"])
def test_a_half_done_generate_asks_only_for_the_missing_rows(release, name, case, copy, scripted):
    """Rows 1 and 3 were answered, row 2 had failed, and row 4 was never asked."""
    server = scripted(lambda post: post.say("new", " answer"))
    words = shlex.split(case)
    done = cli("generate", "--url", server.url, *words, cwd=copy)
    assert done.code == 0, done.err

    output = words[words.index("--output") + 1]
    before, after = read_table(release / output), read_table(copy / output)
    if output.endswith(".xlsx"):  # the input's cells keep their types, which 0.1.0 made text
        given = read_table(release / words[words.index("--input") + 1])
        before = [row | own for row, own in zip(before, given, strict=True)]
    columns = [column for column, cell in before[0].items() if cell == "old answer"]
    asked = [re.search(r"Row (\d)", json.dumps(post.body))[1] for post in server.posts]
    assert sorted(asked) == sorted("24" * len(columns))
    assert differences(after[::2], before[::2]) == []
    assert {row[column] for row in after[1::2] for column in columns} == {"new answer"}


@every_release
def test_a_stored_journal_still_refuses_other_settings_and_prompts(copy, scripted):
    server = scripted()
    command = ["generate", *shlex.split(read(copy / "commands.json")["generate"]["jsonl"])]
    for change, reason in (("--top-p=0.5", "other settings"), ("--system=Hi", "another prompt")):
        done = cli(*command, "--url", server.url, change, cwd=copy)
        assert done.code == 2
        assert reason in done.err
    assert not server.posts


@each(lambda release: read(release / "prompt-hashes.json"))
def test_a_prompt_keeps_the_hash_that_pairs_it_with_old_runs(release, name, case, simulator, copy):
    server = simulator("--ttft-ms", 1, "--itl-ms", 1, "--output-tokens", 2)
    flags = ["--url", server.url, "--warmup", 0, "--out", "now", *shlex.split(case["flags"])]
    done = cli("run", *flags, cwd=copy)
    done.folder = copy / "now"
    assert [record["prompt_hash"] for record in done.records] == case["hashes"]


@with_topics
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("embeddings", "metrics/inputs/mean", 2),
        ("rerank", "kind", "rerank"),
        ("mix", "by_class/pictures/ok", 3),
        ("agent", "sessions/completed", 4),
        ("cancel", "requests/dropped", 2),
        ("cancel", "recovery/servers/server/after/cache_use", 0.02),
        ("tools", "tool_calls/valid", 1),
        ("needle", "recall/found", 4),
        ("garbled", "garbled/text/count", 4),
        ("outage", "outages/0/cause", "the connection closed before any reply"),
        ("devices", "telemetry/power_w/mean", 800),
        ("devices", "telemetry/findings/0/devices", ["1"]),
    ],
)
def test_a_topic_has_what_its_server_did(release, name, place, value):
    found = benchclient.load(release / "runs" / name).summary
    for key in place.split("/"):
        found = found[int(key) if key.isdigit() else key]
    assert found == value


@with_topics
def test_the_frame_has_the_rows_own_columns_and_what_came_with_each_reply(release):
    def frame(name):
        return benchclient.load(release / "runs" / name).frame.sort_values("item")

    rows = frame("rows")[["prompt", "topic", "row_status"]].to_numpy().tolist()
    assert rows == [["Row 1", "河流", 1], ["Row 2", "河流", 2]]
    assert frame("log")["tenant"].tolist() == ["t0", "t1"]
    assert [len(vector) for one in frame("embeddings")["vectors"] for vector in one] == [4] * 4
    assert [len(places) for places in frame("logprobs")["logprobs"]] == [3] * 4


@with_topics
def test_stored_repeats_and_a_search_open_with_the_same_figures(release):
    runs = benchclient.load(release / "repeats")
    scores = {run.folder.name: run.summary["accuracy"]["score"] for run in runs}
    assert scores == read(release / "repeats" / "repeats.json")["accuracy"]["runs"]
    search = benchclient.load(release / "search").summary
    assert differences(search, read(release / "search" / "sweep.json")) == []
    assert (search["best"]["concurrency"], search["demand"]["replicas"]) == (2, 4)


@with_commands("release", WITH_TOPICS)
def test_a_stored_search_keeps_its_acceptance_sheet(release, copy):
    (copy / "search" / "acceptance.csv").unlink()
    assert cli("report", copy / "search").code == 0
    before, now = (read_table(folder / "search" / "acceptance.csv") for folder in (release, copy))
    assert differences(now, before) == []


@with_topics
def test_the_sides_of_a_stored_versus_keep_their_figures(release):
    before = read(release / "versus" / "comparison.json")["metrics"]
    now = benchclient.compare(*sorted(release.glob("versus/[12]-*"))).summary["metrics"]
    figures = {name: {side: one[side] for side in ("base", "new")} for name, one in before.items()}
    assert figures and differences(now, figures) == []


@each(lambda release: dict.fromkeys(read(release / "commands.json").get("runs", ())))
def test_a_stored_run_is_repeated_with_the_same_prompts(release, name, case, copy, simulator):
    def asked(folder):
        records = [one for one in read_lines(folder / "records.jsonl") if one["phase"] == "measure"]
        return sorted((one["item"], one["prompt_hash"]) for one in records)

    stored = copy / "runs" / name
    route = urlsplit(read(stored / "run.json")["spec"]["url"]).path
    server = simulator("--ttft-ms", 1, "--itl-ms", 1, "--output-tokens", 4)
    done = cli("run", "--config", stored, "--url", server.url + route, "--out", "now", cwd=copy)
    assert done.code in (0, 1), done.err
    assert asked(copy / "now") == asked(stored)
