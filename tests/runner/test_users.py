"""Synthetic chats, and users who think."""

import json
import random
import statistics
from itertools import pairwise

import pytest
from made import made_manifest, made_record
from support import DONE, delta, read_lines, token, usage

from benchclient.analysis.samples import samples_of
from benchclient.analysis.summary import summarize
from benchclient.errors import BadInput
from benchclient.options.distributions import parse_times
from benchclient.options.option import build
from benchclient.options.spec import Spec
from benchclient.runner.abilities import check_protocol
from benchclient.runner.config import with_config
from benchclient.runner.plan import make_plan
from benchclient.runner.prompt_rows import prompt_rows

SIM = ("--slots", 12, "--ttft-ms", 100, "--itl-ms", 10, "--jitter", "20%")
CHATS = ("--dataset", "synthetic", "--input-tokens", 32)


def planned(**options):
    return make_plan(build(Spec, {"input_tokens": 32} | options))


@pytest.mark.parametrize(
    ("text", "mean", "least", "most"),
    [
        ("1e-3", 0.001, 0.001, 0.001),
        ("500ms-1.5s", 1, 0.5, 1.5),
        ("normal:1m:30s:50:70", 60, 50, 70),
        ("lognormal:100ms:0.5:50ms:200ms", 0.11, 0.05, 0.2),
        ("exponential：5s:0:5", 3.16, 0, 5),
        ("zipf:2:1:3", 1.632, 1, 3),
    ],
)
def test_think_times(text, mean, least, most):
    times, rng = parse_times(text), random.Random(1)
    drawn = [times.draw_real(rng) for _ in range(5000)]
    assert [statistics.mean(drawn), times.mean] == pytest.approx([mean, mean], rel=0.04)
    assert (min(drawn), max(drawn)) == pytest.approx((least, most), abs=0.01)


def test_plain_values_are_stored_as_numbers():
    stored = build(Spec, {"think_time": "1.5m", "turns": "4"}).stored()
    assert (stored["think_time"], stored["turns"]) == (90, 4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"turns": 0}, "all, first, last, a number from 1 to 1,000, or uniform"),
        ({"turns": 2.5}, "all, first, last"),
        ({"turns": "last"}, "only to a data set on disk"),
        ({"turns": 3, "input_tokens": None, "dataset": "sample"}, "is for --dataset synthetic"),
        ({"turns": 3, "protocol": "openai-embeddings"}, "only to chats"),
        ({"turns": 3, "protocol": "tgi"}, "Use --protocol openai-chat"),
        ({"turns": 1000, "input_tokens": "128k"}, "Lower --turns"),
        ({"think_time": 1}, "give --turns"),
        ({"turns": 3, "think_time": "8s-2s"}, "a time such as 5s"),
        ({"turns": 3, "think_time": -1}, "a time such as 5s"),
    ],
)
def test_chats_that_make_no_sense(options, cause):
    with pytest.raises(BadInput, match=cause):
        check_protocol(planned(**options))


def test_the_turns_and_pauses_of_synthetic_chats_are_drawn():
    plan = planned(turns="1-5", think_time="1s-3s", prefix_tokens=20, requests=600)
    jobs = list(plan.measured())
    pauses = [pause for job in jobs for pause in job.follow_up.pauses]
    assert {job.requests for job in jobs} == {1, 2, 3, 4, 5} and len(set(pauses)) == 600
    assert pauses == [pause for job in plan.measured() for pause in job.follow_up.pauses]
    chat = next(row for row in prompt_rows(plan) if len(row.get("messages", ())) == 3)
    assert [len(one["content"].split()) for one in chat["messages"]] == [32, 12, 12]


@pytest.mark.parametrize(("dataset", "kept"), [("synthetic", (3, 1)), ("sample", ("all", 0))])
def test_a_run_of_synthetic_chats_is_a_config(tmp_path, dataset, kept):
    stored = planned(turns=3, think_time=1).in_force()
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "spec": stored}))
    spec = build(Spec, with_config({"config": tmp_path / "run.json", "dataset": dataset}))
    assert (spec.turns, spec.think_time) == kept


@pytest.mark.parametrize(
    ("options", "period", "settles"),
    [
        ({"duration": 600}, 20, True),  # one chat
        ({"duration": 25}, 10, True),  # whole think times, in half the run
        ({"duration": 30, "ramp_up": 22}, 22, True),
        ({}, 20, True),
        ({"duration": 6}, 3, False),
        ({"requests": 300}, 5, False),
    ],
)
def test_when_users_start(options, period, settles):
    starts, judged_from = planned(turns=4, think_time=5, concurrency=200, **options).users
    assert len(starts) == 200 and starts[0] == 0 and 0.95 * period < max(starts) <= period
    assert statistics.median(starts) == pytest.approx(period / 2, rel=0.2)
    assert judged_from == (max(starts) if settles else 0)


def test_an_open_loop_has_no_users():
    assert planned(turns=4, think_time=5, rate=3, concurrency=9).users is None


def test_users_pause_between_chats_and_are_judged_once_all_have_started(run, scripted):
    def counting(request):
        words = sum(len(one["content"].split()) for one in request.body["messages"])
        request.stream(token("a"), delta(finish="length"), usage(1, words), DONE)

    flags = ("--turns", 2, "--think-time", 0.25, "--concurrency", 6, "--duration", 1.4)
    done = run(scripted(counting), *CHATS, "--output-tokens", 1, *flags, "--workers", 2)
    every, began = read_lines(done.folder / "records.jsonl"), done.manifest["measure_start_s"]
    early = [one["sent_s"] - began for one in every if one["phase"] == "warmup"]
    last_start = planned(turns=2, think_time=0.25, concurrency=6, duration=1.4).users.judged_from
    assert 0.25 < last_start <= min(one["sent_s"] - began for one in done.records) + 1e-3
    assert 4 <= len(early) == done.summary["load"]["starting"] and max(early) < last_start + 0.1
    assert 6 * 3 <= len(every) <= 6 * 6 and "all had started" in done.out
    assert done.summary["by_turn"]["2"]["input_tokens"]["mean"] == 32 + 1 + 32
    assert done.summary["validity"]["valid"] and "concurrency_not_reached" not in done.warnings


def test_one_user_pauses_after_every_reply_but_the_last(run, scripted):
    flags = (*CHATS, "--turns", 1, "--concurrency", 1)
    done = run(scripted(), *flags, "--think-time", 0.2, "--requests", 3)
    assert [b["sent_s"] - a["ended_s"] >= 0.2 for a, b in pairwise(done.records)] == [True] * 2
    assert run(scripted(), *flags, "--think-time", "1h", "--requests", 1, timeout=30).code == 0


def summary_of(records, **options):
    manifest = made_manifest(think_time=5, concurrency=80, slo="ttft_p90<1s", **options)
    return summarize(manifest, samples_of(manifest, records))


def test_users_who_were_judged_from_the_start_meet_no_slo():
    summary = summary_of([made_record(turn=1, turns=1, sent_s=0) for _ in range(80)])
    assert [(one.met, one.problem) for one in summary.slo] == [(False, "users_not_settled")]


@pytest.mark.parametrize(("chats", "ran_out"), [(160, False), (60, True)])
def test_few_users_in_flight_is_no_sign_that_the_requests_ran_out(chats, ran_out):
    records = [
        made_record(
            turn=1, turns=1, sent_s=n, ended_s=n + 1, phase="warmup" if n < 40 else "measure"
        )
        for n in range(chats)
    ]
    summary = summary_of(records, ramp_up=22, requests=chats)
    assert any(one.code == "concurrency_not_reached" for one in summary.warnings) == ran_out
    assert "users_not_settled" not in [one.code for one in summary.validity.problems]


@pytest.mark.parametrize(("served", "matters"), [(1, True), (30, False)])
def test_failures_while_users_start_are_said(served, matters):
    failed = made_record(turn=1, turns=1, phase="warmup", status="failed")
    summary = summary_of([failed, *[made_record(turn=1, turns=1)] * served], duration=60)
    assert bool(summary.validity.affecting("error_rate")) == matters
    assert "1 of the 1" in next(one.message for one in summary.warnings if "starting" in one.code)


def test_a_chat_goes_on_after_a_reply_with_no_answer(run, scripted):
    def strict(request):
        if not all(one["content"].strip() for one in request.body["messages"]):
            return request.answer(422, {"error": "content is empty"})
        reply = delta(reasoning_content="hm") if request.number == 0 else token("\n")
        return request.stream(reply, delta(finish="length"), DONE)

    server = scripted(strict)
    assert run(server, *CHATS, "--turns", 3, "--requests", 3).summary["requests"]["ok"] == 3
    assert [one["content"] for one in server.posts[2].body["messages"][1::2]] == ["hm", "..."]


def test_chats_of_one_turn_are_counted(run, scripted, tmp_path):
    rows = [{"question_id": 1, "turns": ["a", "b"]}, {"question_id": 2, "turns": ["c"]}]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    summary = run(scripted(), "--dataset", tmp_path / "chats.jsonl").summary
    assert (summary["conversations"]["started"], summary["conversations"]["completed"]) == (2, 2)
    assert [one["ok"] for one in summary["by_turn"].values()] == [2, 1]


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize(("users", "passes"), [(95, True), (160, False)])
def test_how_many_users_a_server_holds(run, simulator, users, passes):
    """It serves 24.5 requests/s, which 135 users who think for 5 s would fill."""
    load = ("--turns", 4, "--think-time", 5, "--concurrency", users, "--duration", 20)
    done = run(simulator(*SIM), *CHATS, "--output-tokens", 40, *load, "--slo", "ttft_p90<300ms")
    (slo,) = done.summary["slo"]
    assert (slo["met"], slo["value"] < 300) == (passes, passes)
