"""Closed and open loops, several workers, and the verdict on the client itself."""

import os
import signal
import statistics
import time
from itertools import islice, pairwise

import pytest
from support import DONE, FINISH, Outcome, children, token, wait_for

from benchclient.runner.plan import due_times


def test_a_duration_lets_open_requests_finish(run, scripted):
    server = scripted(lambda request: request.say("a", wait=2))
    done = run(server, "--duration", 3, "--concurrency", 4)
    assert done.summary["requests"] == {
        "sent": 8,
        "ok": 8,
        "failed": 0,
        "cancelled": 0,
        "dropped": 0,
    }
    assert len(server.posts) == 8


def test_a_server_that_hangs_on_everything(run, scripted):
    server = scripted(lambda request: request.hang())
    done = run(server, "--duration", 1, "--grace", 1, "--concurrency", 4, "--warmup", 10)
    assert (done.code, done.errors, done.summary["requests"]["sent"]) == (1, {"timeout": 4}, 4)


def test_a_reply_that_outlasts_the_grace_is_cancelled(run, scripted):
    server = scripted(lambda request: request.stream(*[token("a"), 0.05] * 200, FINISH, DONE))
    done = run(server, "--duration", 0.5, "--grace", 0.5, "--concurrency", 2)
    assert done.summary["requests"] == {
        "sent": 2,
        "ok": 0,
        "failed": 0,
        "cancelled": 2,
        "dropped": 0,
    }
    ranked = done.summary["with_failures"]
    assert ranked["ttft_ms"]["max"] > 0 and ranked["e2e_ms"]["min"] is None
    assert done.code == 1 and "--grace" in done.warnings["grace_too_short"]


def test_the_run_stops_once_the_server_is_gone(background, simulator, tmp_path):
    server, folder = simulator("--ttft-ms", 30, "--output-tokens", 1), tmp_path / "run"
    process = background(
        "run", "--url", server.url, "--dataset", "sample", "--requests", 10_000, "--out", folder
    )
    records = folder / "records.jsonl"
    wait_for(lambda: records.exists() and records.read_bytes().count(b"\n") > 100)
    server.process.kill()
    done = Outcome(process.wait(), *process.communicate(), folder)
    assert done.code == 1 and "stopped_early" in done.warnings
    assert done.summary["requests"]["ok"] > 80 and 20 < done.errors["connect"] < 2000


@pytest.mark.parametrize(
    ("arrival", "variation"),
    [("constant", 0), ("poisson", 1), ("gamma:4", 0.5), ("uniform", 0.577)],
)
def test_arrivals_have_the_rate_and_the_spread_of_their_kind(arrival, variation):
    gaps = [b - a for a, b in pairwise(islice(due_times(50, arrival, 1, 0, 1), 20_000))]
    assert statistics.mean(gaps) == pytest.approx(0.02, rel=0.02)
    assert statistics.stdev(gaps) / 0.02 == pytest.approx(variation, abs=0.03)


def test_a_ramp_and_bursts():
    times = list(islice(due_times(100, "constant", 1, 10, 0), 1000))
    assert [sum(at < end for at in times) for end in (5, 10, 11)] == [125, 500, 600]
    assert list(islice(due_times(4, "constant", 2, 0, 0), 5)) == [0, 0, 0.5, 0.5, 1]


@pytest.mark.alone
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.slow
def test_a_constant_rate_sends_exactly_its_count(run, simulator, workers):
    server = simulator("--ttft-ms", 50, "--output-tokens", 1)
    done = run(
        server, "--rate", 200, "--arrival", "constant", "--duration", 5, "--workers", workers
    )
    assert done.summary["requests"] == {
        "sent": 1000,
        "ok": 1000,
        "failed": 0,
        "cancelled": 0,
        "dropped": 0,
    }
    assert done.summary["load"]["offered_rate"] == 200
    assert done.summary["load"]["achieved_rate"] == pytest.approx(200, rel=0.05)
    assert done.summary["throughput"]["steady"]["requests_per_s"] == pytest.approx(200, rel=0.05)
    records = done.records
    assert [round((r["due_s"] - records[0]["due_s"]) * 200, 2) for r in records] == list(
        range(1000)
    )
    assert all(record["sent_s"] >= record["due_s"] for record in records)


def test_a_very_low_rate(run, scripted):
    assert run(scripted(), "--rate", 0.001, "--duration", 2).summary["requests"]["ok"] == 1


def test_an_open_loop_does_not_wait_for_the_server(run, scripted):
    done = run(
        scripted(lambda r: r.say("a", wait=1.5)), "--rate", 100, "--requests", 40, "--seed", 1
    )
    assert done.summary["load"]["peak_concurrency"] == 40


@pytest.mark.alone
def test_a_backlog_shows_in_the_times_from_due(run, scripted):
    server = scripted(lambda request: request.say("a", wait=0.3))
    flags = ("--rate", 10, "--arrival", "constant", "--concurrency", 1, "--requests", 8)
    done = run(server, *flags, "--slo", "ttft_max<1s")
    metrics = done.summary["metrics"]
    assert metrics["ttft_ms"]["p50"] < 400 and metrics["ttft_from_due_ms"]["max"] >= 1700
    assert "backlog" in done.warnings and done.summary["client"]["trusted"]
    assert done.code == 1


@pytest.mark.alone
def test_a_ramp_up_of_the_concurrency(run, scripted):
    server = scripted(lambda request: request.say("a", wait=1.2))
    done = run(server, "--concurrency", 4, "--requests", 4, "--ramp-up", 1)
    starts = sorted(record["sent_s"] - done.manifest["measure_start_s"] for record in done.records)
    assert all(0 <= start - n / 4 < 0.2 for n, start in enumerate(starts))


def test_workers_share_one_set_of_prompts_and_one_concurrency(run, scripted):
    server = scripted(lambda request: request.say("a", wait=0.05))
    done = run(server, "--workers", 3, "--concurrency", 7)
    assert len({post.prompt for post in server.posts}) == len(server.posts) == 48
    assert done.summary["load"]["peak_concurrency"] == 7
    assert {record.get("worker", 0) for record in done.records} == {0, 1, 2}


@pytest.mark.alone
def test_a_worker_that_was_held_up_is_not_trusted(background, simulator, tmp_path):
    server, folder = (
        simulator("--ttft-ms", 20, "--itl-ms", 10, "--output-tokens", 50),
        tmp_path / "run",
    )
    flags = ("--dataset", "sample", "--duration", 3, "--idle-timeout", 0.8, "--out", folder)
    process = background("run", "--url", server.url, *flags)
    records = folder / "records.jsonl"
    wait_for(lambda: records.exists() and b'"measure"' in records.read_bytes())
    (worker,) = children(process.pid)
    time.sleep(0.1)
    os.kill(worker, signal.SIGSTOP)
    time.sleep(1)
    os.kill(worker, signal.SIGCONT)
    done = Outcome(process.wait(), *process.communicate(), folder)
    assert not done.summary["client"]["trusted"]
    assert {"client_loop_lag", "client_merged_reads"} <= set(done.warnings)
    assert done.errors == {}  # the silence was the client's own
    for report in (done.out, (folder / "report.md").read_text()):
        assert "--workers" in report[report.index("NOT TRUSTED") : report.index("Latency")]


def test_a_server_that_sends_in_bursts_is_not_blamed_on_the_client(run, scripted):
    server = scripted(lambda r: r.stream(*[0.04, token("a") * 4] * 10, FINISH, DONE))
    assert run(server, "--requests", 16, "--concurrency", 8).summary["client"]["trusted"]


def test_requests_that_were_due_but_never_sent_miss_the_slo(run, scripted):
    server = scripted(lambda request: request.say("a", wait=0.3))
    flags = ("--rate", 20, "--arrival", "constant", "--concurrency", 1, "--duration", 1)
    done = run(server, *flags, "--slo", "ttft_p90<60s")
    sent = done.summary["requests"]["sent"]
    assert (done.code, done.summary["load"]["unsent"]) == (1, 20 - sent)
    assert done.summary["goodput"]["share"] == sent / 20 and "never sent" in done.out


def test_a_ramp_up_ends_with_the_requests(run, scripted):
    done = run(scripted(), "--requests", 3, "--ramp-up", "10m", timeout=30)
    assert "concurrency_not_reached" in done.warnings
