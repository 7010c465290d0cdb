"""Agents' sessions, as a server sees them and as the report sums them up."""

import json
import random
from collections import defaultdict
from itertools import combinations, takewhile

import pytest
from made import made_manifest, made_record
from support import DONE, FINISH, token, usage

from benchclient.analysis.samples import samples_of
from benchclient.analysis.summary import summarize
from benchclient.errors import BadInput
from benchclient.features.compare.api import compare
from benchclient.features.sweep.run import _new_state
from benchclient.features.sweep.spec import build_sweep
from benchclient.features.sweep.words import load_words, plan_words
from benchclient.options.option import build
from benchclient.options.spec import Spec
from benchclient.runner.plan import make_plan
from benchclient.runner.prompt_rows import prompt_rows
from benchclient.store.folder import RunWriter
from benchclient.store.record import Failure

BLOCK = 16


def call(t, blocks, out, tail=3, **others):
    """Tests tell the calls apart by `out`."""
    sizes = {"in": BLOCK * len(blocks) + tail, "out": out}
    return {"t": t, "type": "s", **sizes, "hash_ids": blocks, "api_time": 10} | others


def sub_agent(t, *calls, **others):
    return {"t": t, "type": "subagent", "requests": list(calls)} | others


def trace(folder, *sessions):
    rows = [{"block_size": BLOCK, "requests": one} for one in sessions]
    (path := folder / "trace.jsonl").write_text("".join(json.dumps(one) + "\n" for one in rows))
    return str(path)


def scripts(**options):
    return [job.follow_up for job in make_plan(build(Spec, options)).measured()]


def common(one, other):
    pairs = zip(one, other, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def answer(request, wait=0):
    count = usage(1, len(request.body["messages"][0]["content"].split()))
    request.stream(wait, token("a"), FINISH, count, DONE)


CALLS = [
    call(0, [1, 2], 1),
    call(12, [1, 2, 3, 4], 2, tail=0),
    call(40, [5, 6], 3),
    call(52, [5, 6, 7], 4),
    call(0, [5, 8], 5),
    call(66, [1, 2, 3, 9, 4], 6),
    call(2076, [1, 2, 3, 4, 10], 7),
]
# The first sub-agent's times are on the session's clock, and the second's on its own.
SESSION = [*CALLS[:2], sub_agent(40, *CALLS[2:4]), sub_agent(40, CALLS[4]), *CALLS[5:]]


@pytest.mark.alone
def test_a_server_sees_the_recorded_prefixes_pauses_and_sub_agents(run, scripted, tmp_path):
    servers = [scripted(lambda request: answer(request, 0.2)) for _ in range(2)]
    flags = ["--dataset", trace(tmp_path, SESSION), "--requests", 2, "--concurrency", 2]
    flags += ["--time-scale", 50, "--max-pause", 0.5, "--session-header", "X-Session-ID"]
    outcome = run(servers[0], "--url", servers[1].url, *flags)
    assert outcome.code == 0, outcome.err
    plays = [{post.body["max_tokens"]: post for post in one.posts} for one in servers]
    for play in plays:  # a replica has one whole session
        words = {out: post.prompt.split() for out, post in play.items()}
        assert {out: len(one) for out, one in words.items()} == {c["out"]: c["in"] for c in CALLS}
        for one, other in combinations(CALLS, 2):
            recorded = BLOCK * common(one["hash_ids"], other["hash_ids"])
            assert common(words[one["out"]], words[other["out"]]) == recorded
        assert len({post.headers["X-Session-ID"] for post in play.values()}) == 1
        # A reply takes 0.2 s. Both sub-agents follow call 2, and call 6 waits for the slower.
        pauses = {(1, 2): 0.04, (2, 3): 0.36, (2, 5): 0.36, (3, 4): 0.04, (4, 6): 0.08, (6, 7): 0.5}
        for (before, after), pause in pauses.items():
            assert 0 <= play[after].at - play[before].at - 0.2 - pause < 0.19
    assert plays[0][1].headers["X-Session-ID"] != plays[1][1].headers["X-Session-ID"]
    assert not any(common(*(play[c["out"]].prompt.split() for play in plays)) for c in CALLS)

    summary, sessions = outcome.summary, outcome.summary["sessions"]
    assert (sessions["completed"], sessions["by_step"]["sub-agents"]["ok"]) == (2, 6)
    possible = BLOCK * (2 + 2 + 1 + 3 + 4) / sum(one["in"] for one in CALLS)
    assert sessions["calls"]["possible_hit_share"] == pytest.approx(possible)
    assert 2220 <= summary["metrics"]["task_ms"]["min"] < 2900
    assert 1200 <= summary["metrics"]["task_wait_ms"]["min"] < 1400 + 300
    assert summary["load"]["peak_concurrency"] > 2
    assert not {"concurrency_not_held", "prompts_repeated"} & outcome.warnings.keys()


def test_any_blocks_give_exactly_their_prefixes(tmp_path):
    rng, calls = random.Random(1), [call(0, [0], 1)]
    for number in range(1, 80):
        kept = rng.choice(calls)["hash_ids"][: rng.randrange(12)]
        blocks = kept + rng.choices(range(3), k=rng.randrange(1, 4))
        calls.append(call(number, blocks, 1, tail=rng.choice([0, 5])))
    [script] = scripts(dataset=trace(tmp_path, calls))
    texts = [script.text(one).split() for one in script.calls]
    for (one, text), (other, other_text) in combinations(zip(calls, texts, strict=True), 2):
        assert common(text, other_text) == BLOCK * common(one["hash_ids"], other["hash_ids"])


def test_synthetic_agents_share_only_their_system_prompt():
    options = {"dataset": "agent", "input_tokens": 70_000, "prefix_tokens": 600, "turns": 3}
    options |= {"tool_tokens": 100, "output_tokens": 20, "think_time": "2s", "requests": 2}
    first, second = plays = scripts(**options)
    one, other = ([play.text(each).split() for each in play.calls] for play in plays)
    assert list(map(len, one)) == [70_000, 70_120, 70_240]
    assert (common(one[1], one[2]), common(one[2], other[2])) == (70_120, 600)
    assert [each.shared_tokens for each in second.calls] == [600, 70_000, 70_120]
    assert (first.calls[0].shared_tokens, first.calls[2].pause_s) == (0, 2)
    one, other = (play.text(play.calls[0]).split() for play in scripts(**options, cache="cold"))
    assert common(one, other) == 0


def test_bailian_is_played_as_chats_only_when_asked(tmp_path):
    keys = ("chat_id", "parent_chat_id", "timestamp", "input_length", "output_length", "hash_ids")
    rows = [(1, -1, 0, 40, 5, [1, 2, 3]), (2, -1, 1, 16, 5, [1]), (3, 1, 7, 64, 5, [1, 2, 4, 5])]
    lines = (json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows)
    (tmp_path / "qwen.jsonl").write_text("".join(lines))
    plan = make_plan(build(Spec, {"dataset": str(tmp_path)}))
    assert [(job.due_s, job.follow_up) for job in plan.measured()] == [(t, None) for t in (0, 1, 7)]
    chats = scripts(dataset=str(tmp_path), dataset_type="bailian-sessions", no_shuffle=True)
    seen = [[(one.shared_tokens, one.pause_s) for one in chat.calls] for chat in chats]
    assert seen == [[(0, 0), (32, 7)], [(0, 0)]]


def test_real_traces(data):
    played = scripts(dataset=str(data / "traces" / "weka"), no_shuffle=True)
    totals = json.loads((data / "traces/weka/trace_0291.json").read_text())["totals"]
    tokens = defaultdict(int)
    for one in played[2].calls:
        tokens["subagent_tokens" if one.agent else "parent_tokens"] += one.input_tokens
    assert tokens == {name: totals[name]["input"] for name in ("parent_tokens", "subagent_tokens")}
    assert played[3].calls[2].pause_s == pytest.approx(3075 - 13 - 3.09)


@pytest.mark.parametrize(
    ("session", "options", "cause"),
    [
        ([call(0, [1], -1)], {}, r"line 2 .*>= 0 - at `\$.requests\[0\].out`"),
        ([sub_agent(0, call(0, [1], 1, tail=40))], {}, r"1 `hash_ids` for 56 .*\[0\].requests"),
        ([sub_agent(0)], {}, "line 2 .* no calls"),
        (SESSION, {"max_context": 20}, "No session's first call fits in 20"),
        (SESSION, {"think_time": 1}, "--think-time applies only"),
        (SESSION, {"cancel": 0.1}, "--cancel applies only"),
        (SESSION, {"dataset": "sample", "max_pause": 0}, "--max-pause applies only"),
        (SESSION, {"dataset": "sample", "slo": "task_p90<1s"}, "task_p90<1s applies only"),
        (SESSION, {"session_header": "a\r\nb"}, "the name of a header"),
    ],
)
def test_bad_input(tmp_path, session, options, cause):
    with pytest.raises(BadInput, match=cause):
        scripts(**{"dataset": trace(tmp_path, SESSION, session)} | options)


def test_calls_beyond_the_context_are_not_sent_and_the_task_time_is_not_believed(
    run, scripted, tmp_path
):
    pages = {"/v1/models": (200, {"data": [{"id": "m", "max_model_len": 80}]})}
    server, too_long = scripted(answer, pages=pages), [call(0, [1, 2, 3, 4, 5], 1)]
    flags = ["--dataset", trace(tmp_path, SESSION, too_long), "--max-pause", 0]
    outcome = run(server, *flags, "--slo", "task_p50<1m")
    assert sorted(post.body["max_tokens"] for post in server.posts) == [1, 2, 3, 4, 5]
    assert "shortens 1 and leaves out 1, so 3 of their 8" in outcome.warnings["sessions_shortened"]
    assert (outcome.code, outcome.summary["slo"][0]["problem"]) == (1, "sessions_shortened")
    assert outcome.manifest["spec"]["max_context"] == 80  # so that `compare` sees it


def test_a_failure_ends_its_session_and_the_next_one_starts(run, scripted, tmp_path):
    def script(request):
        out = request.body["max_tokens"]
        request.answer(500, {}) if out == 5 else answer(request, 0.3 * (out == 3))

    flags = ["--dataset", trace(tmp_path, SESSION), "--max-pause", 0, "--requests", 2]
    outcome = run(scripted(script), *flags, "--concurrency", 1)
    assert [one["max_tokens"] for one in outcome.records] == [1, 2, 3, 5] * 2
    assert outcome.summary["sessions"]["broken"] == 2
    assert outcome.summary["metrics"]["task_ms"]["min"] is None


def test_the_end_of_the_run_cuts_pauses_and_calls(run, scripted, tmp_path):
    server = scripted(lambda one: one.hang() if one.body["max_tokens"] > 8 else answer(one))
    hanging = [call(0, [1], 1), sub_agent(0, call(0, [2], 9)), sub_agent(0, call(0, [3], 10))]
    flags = ["--dataset", trace(tmp_path, SESSION, hanging), "--concurrency", 2]
    outcome = run(server, *flags, "--duration", 0.7, "--grace", 0)
    assert sorted(one["status"] for one in outcome.records) == ["cancelled"] * 2 + ["ok"] * 2
    assert outcome.summary["sessions"]["cut"] == 2
    assert "tasks_unfinished" in outcome.warnings


def summary_of(tasks, late_ms=0, **spec):
    """Each task is its start, its seconds and its outcome, and has two short calls."""
    records = []
    for number, (start, seconds, outcome) in enumerate(tasks):
        for turn, at in enumerate([start, start + seconds - 0.1][: 1 + (outcome != "cut")], 1):
            record = made_record(seq=2 * number + turn - 1)
            record.sent_s, record.ended_s = at, at + 0.1
            record.turn, record.step, record.turns = turn, turn, 2
            record.send_lag_ms = late_ms if turn > 1 else None
            records.append(record)
        if outcome == "failed":
            record.status, record.error = "failed", Failure("http_500", "no")
    manifest = made_manifest(**spec)
    return summarize(manifest, samples_of(manifest, records))


def test_cut_and_broken_tasks_do_not_flatter():
    quick = [(n, 1, "ok") for n in range(10, 14)]
    # Five were still under way after 13 s, so they end like the only one that ran for longer.
    summary = summary_of([*quick, (0, 14, "ok"), *[(0.5, 0, "cut")] * 5], slo=["task_p50<2s"])
    assert (summary.slo[0].value, summary.slo[0].met, summary.goodput.share) == (
        14_000,
        False,
        pytest.approx(8 / 15),
    )
    # Those that had only just begun tell nothing.
    assert summary_of([*quick, (13.8, 0, "cut")]).metrics["task_ms"].max == 1000
    summary = summary_of([*quick, (0, 0.5, "failed")], slo=["task_p90<2s"])
    assert "sessions were broken or cut" in summary.missed[-1]
    times = summary.metrics["task_ms"]
    assert (times.p50, times.p90, times.mean) == (1000, None, None)


def test_a_long_session_that_runs_on_alone_is_not_the_load_that_was_asked_for():
    summary = summary_of([(0, 1, "ok"), *[(0, 4**n, "ok") for n in range(1, 8)]], concurrency=8)
    assert "with 6.2 sessions under way" in summary.warnings[-1].message


@pytest.mark.parametrize(("seconds", "codes"), [(60, []), (2, ["calls_late"])])
def test_a_late_call_matters_by_its_share_of_the_task(seconds, codes):
    summary = summary_of([(0, seconds, "ok")], late_ms=200)
    assert [one.code for one in summary.validity.problems] == codes
    assert summary.client.trusted


@pytest.mark.parametrize(("apart", "held"), [(5, True), (10, False)])
def test_a_slot_is_held_through_pauses_but_not_between_sessions(apart, held):
    summary = summary_of([(n * apart, 5, "ok") for n in range(8)], concurrency=1)
    assert ("concurrency_not_held" not in {one.code for one in summary.warnings}) == held


@pytest.mark.parametrize("name", ["agent", "needle", "needle-zh"])
def test_ones_own_data_comes_before_a_newer_keyword(name, tmp_path, monkeypatch):
    def kind():
        return make_plan(build(Spec, {"dataset": name})).workload.kind

    monkeypatch.chdir(tmp_path)
    (results := tmp_path / name).mkdir()
    assert kind() == name
    (results / "main.py").write_text("print()")
    with pytest.raises(BadInput, match="For the built-in data set, rename"):
        kind()
    (results / "run.json").write_text("{}")
    assert kind() == name
    for folder in (tmp_path / "one", tmp_path / "other" / "datasets"):
        (folder / name).mkdir(parents=True)
        (folder / name / "test.jsonl").write_text('{"question": "1+1?", "answer": "#### 2"}\n')
        monkeypatch.chdir(tmp_path / folder.relative_to(tmp_path).parts[0])
        assert kind() == "qa"


def test_prompts_has_a_row_for_each_call(tmp_path):
    rows = list(prompt_rows(make_plan(build(Spec, {"dataset": trace(tmp_path, SESSION)}))))
    assert [(len(row["prompt"].split()), row["max_tokens"]) for row in rows] == [
        (one["in"], one["out"]) for one in CALLS
    ]
    assert [rows[5][key] for key in ("turn", "agent", "step", "pause_s")] == [6, 0, 3, 4]
    assert rows[5]["after"] == [2, 4, 5]


def test_a_sweep_of_sessions_names_them():
    spec = build_sweep({"url": "http://127.0.0.1:1", "dataset": "agent", "rate": "1,2"})
    assert load_words(_new_state(spec, make_plan(spec.base)), 2) == "2 sessions/s"


@pytest.mark.parametrize(
    ("dataset", "words"), [("agent", "tool delay 2s"), ("synthetic", "think time 2s")]
)
def test_a_sweep_names_the_pause_for_what_it_is(dataset, words):
    options = {"dataset": dataset, "turns": 2, "concurrency": "1,2", "think_time": "2s"}
    spec = build_sweep({"url": "http://127.0.0.1:1", **options})
    assert words in plan_words(_new_state(spec, make_plan(spec.base)))


@pytest.mark.parametrize("other", [{"turns": 2}, {"prefix_tokens": 50}, {"prefix_groups": 2}])
def test_sessions_that_only_begin_alike_are_other_prompts(other):
    def identities(**changed):
        options = {"dataset": "agent", "turns": 3, "prefix_tokens": 100, "requests": 2} | changed
        return {job.request.identity for job in make_plan(build(Spec, options)).measured()}

    assert identities() == identities(think_time=1, cache="cold") != identities(**other)


def write_tasks(folder, stall_s, sessions=30):
    """Each task has 20 calls of 0.1 s among long pauses, and one of those stalls."""
    writer = RunWriter(folder, made_manifest(concurrency=sessions))
    for number in range(sessions):
        for turn in range(1, 21):
            seconds = 0.1 + number / 10_000 + stall_s * (turn == 5)
            record = made_record(seq=20 * number + turn - 1, e2e_ms=1000 * seconds, ttft_ms=50)
            record.sent_s, record.ended_s = 60 * turn, 60 * turn + seconds
            record.turn, record.step, record.turns = turn, turn, 20
            record.ends_session = turn == 20
            writer.append([record])
    writer.close()
    return folder


def test_a_doubled_task_fails_the_usual_gate_though_few_calls_are_slow(tmp_path):
    base, slow = write_tasks(tmp_path / "base", 0), write_tasks(tmp_path / "slow", 2)
    found = compare(base, slow).summary
    gated = {name: one for name, one in found["metrics"].items() if one["gated"]}
    assert [name for name in gated if gated[name]["verdict"] == "regressed"] == ["task_wait_p50"]
    assert found["exit_code"] == 1
    few = compare(write_tasks(tmp_path / "a", 0, 5), write_tasks(tmp_path / "b", 2, 5))
    assert few.summary["verdict"] == "inconclusive"
    assert "about 20 sessions a side" in repr(few._document.blocks)


def test_a_file_that_is_no_session_does_not_vanish_from_its_folder(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"block_size": BLOCK, "requests": CALLS}))
    (tmp_path / "b.json").write_text(json.dumps({"requests": CALLS}))
    workload = make_plan(build(Spec, {"dataset": str(tmp_path)})).workload
    assert len(workload.items) == 1 and workload.notes[0].endswith(": b.json.")
    (tmp_path / "b.json").write_text("")
    with pytest.raises(BadInput, match=r"b\.json holds no prompts"):
        make_plan(build(Spec, {"dataset": str(tmp_path)}))
