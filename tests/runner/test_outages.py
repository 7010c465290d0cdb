"""`--keep-going`, against servers that really go away."""

import json
import signal
import threading
import time
from datetime import datetime
from types import SimpleNamespace

import pytest
from support import Outcome, cli, free_port, read_lines, wait_for

FAST = ("--ttft-ms", 30, "--itl-ms", 20, "--output-tokens", 8)


@pytest.fixture
def going(background, tmp_path):
    """A run that has had some replies. `end()` waits for its outcome."""

    def start(url, *flags):
        folder = tmp_path / "run"
        usual = ("--dataset", "sample", "--warmup", 0, "--keep-going", "--out", folder)
        process = background("run", "--url", url, *usual, *flags)
        records = folder / "records.jsonl"

        def await_replies():
            def count():
                return records.read_bytes().count(b'"measure","status":"ok"')

            wait_for(records.exists, 60)
            before = count()
            wait_for(lambda: count() >= before + 8, 60)

        def end():
            out, err = process.communicate(timeout=100)
            assert "Traceback" not in err, err
            return Outcome(process.returncode, out, err, folder)

        def stop():
            await_replies()
            process.send_signal(signal.SIGINT)
            return end()

        await_replies()
        return SimpleNamespace(
            process=process, folder=folder, await_replies=await_replies, end=end, stop=stop
        )

    return start


@pytest.fixture
def switchable(scripted):
    """A server that answers as `server.trouble` does, while that is set."""

    def start():
        def script(request):
            (server.trouble or (lambda one: one.say("a", "b", wait=0.05)))(request)

        server = scripted(script, pages={"/health": (200, {})})
        server.trouble = None
        return server

    return start


def failing(status):
    return lambda request: request.answer(status, {"error": "no upstream"})


def assert_outages(done, truths, key="outages"):
    started = datetime.fromisoformat(done.manifest["started"]).timestamp()
    found = [(started + one["start"], one["seconds"]) for one in done.summary[key]]
    assert len(found) == len(truths), done.err
    for (start, seconds), (down, up) in zip(found, truths, strict=True):
        assert abs(start - down) < 2 and abs(seconds - (up - down)) < 2, done.err


def for_a_while(server, trouble, seconds):
    server.trouble, down = trouble, time.time()
    time.sleep(seconds)
    server.trouble = None
    return down, time.time()


@pytest.mark.slow
def test_two_restarts_are_reported_to_within_two_seconds(going, simulator):
    ports = ("--port", free_port(), "--management-port", free_port())
    server, truths = simulator(*ports, *FAST), []
    run = going(server.url, "--management-url", server.management_url, "--duration", "10m")
    for pause, loading in ((3, 0), (0, 3)):
        run.await_replies()
        server.process.kill()
        down = time.time()
        time.sleep(pause)
        server = simulator(*ports, *FAST, "--ready-after", loading)
        truths.append((down, time.time() + loading))
    done = run.stop()
    assert_outages(done, truths)
    summary, slots = done.summary, done.summary["load"]["concurrency"]
    down = sum(one["seconds"] for one in summary["outages"])
    assert summary["availability"] == pytest.approx(
        1 - down / summary["throughput"]["wall_seconds"], abs=0.05
    )
    assert summary["requests"]["failed"] == sum(one["lost"] for one in summary["outages"])
    assert summary["requests"]["failed"] <= 2 * 5 * slots
    assert "concurrency_not_held" not in done.warnings
    assert "The server was down 2 times" in done.out and done.err.count("is back after") == 2


@pytest.mark.slow
def test_a_gateways_errors_use_up_few_of_the_requests(going, switchable):
    server = switchable()
    slos = ("--slo", "outages<=1", "--slo", "longest_outage<1m", "--slo", "availability>=10%")
    run = going(server.url, "--requests", 200, "--concurrency", 4, "--max-error-rate", 0, *slos)
    server.pages["/health"] = (502, {})
    truth = for_a_while(server, failing(502), 4)
    server.pages["/health"] = (200, {})
    done = run.end()
    assert_outages(done, [truth])
    assert len(done.records) == 200 and 0 < done.summary["requests"]["failed"] <= 20
    assert len(server.posts) <= 200 + 5  # no trials while it says that it is not ready
    assert done.code == 0 and "3 SLOs were met" in done.out


@pytest.mark.slow
def test_a_server_that_says_healthy_while_failing_is_down(going, switchable):
    server = switchable()
    run = going(server.url, "--requests", 200, "--concurrency", 4, "--max-error-rate", 0)
    truth = for_a_while(server, failing(500), 5)
    done = run.end()
    assert_outages(done, [truth])
    assert done.summary["requests"]["failed"] <= 30
    # With no SLO on outages, what they lost is judged as any failure is.
    assert done.code == 1 and "--max-error-rate allows 0%" in done.summary["missed"][0]


@pytest.mark.slow
@pytest.mark.parametrize("cap", [(), ("--concurrency", 4), ("--concurrency", 4, "--workers", 2)])
def test_no_flood_follows_a_hang_at_a_rate(going, background, cap):
    server = background("simulate", "--port", 0, *FAST)  # a process of its own, to be stopped
    url = json.loads(server.stdout.readline())["url"]
    run = going(url, "--rate", 10, "--arrival", "constant", "--duration", "10m", *cap)
    server.send_signal(signal.SIGSTOP)
    down = time.time()
    time.sleep(8)
    server.send_signal(signal.SIGCONT)
    up = time.time()
    time.sleep(2)
    done = run.stop()
    assert_outages(done, [(down, up)])
    [outage] = done.summary["outages"]
    end = outage["start"] + outage["seconds"]
    assert 5 <= sum(end <= one["sent_s"] < end + 2 for one in done.records) <= 30
    last = max(one["sent_s"] for one in done.records) - done.manifest["measure_start_s"]
    assert len(done.records) + done.summary["load"]["unsent"] == pytest.approx(10 * last, abs=5)
    assert not {"unsent", "rate_not_offered"} & done.warnings.keys()


@pytest.mark.slow
@pytest.mark.parametrize("timeout", [2, 600])
def test_a_hang_behind_a_healthy_route_counts_from_its_beginning(going, switchable, timeout):
    server = switchable()
    run = going(server.url, "--duration", "10m", "--concurrency", 2, "--idle-timeout", timeout)
    back = threading.Event()
    truth = for_a_while(server, lambda request: back.wait(20) and request.say("a"), 9)
    back.set()
    assert_outages(done := run.stop(), [truth])
    assert ("timeout" in done.errors) == (timeout == 2)


@pytest.mark.slow
def test_one_replica_down_is_no_outage(going, switchable):
    first, second = switchable(), switchable()
    flags = ("--url", second.url, "--rate", 20, "--duration", "10m")
    run = going(first.url, *flags)
    second.pages["/health"] = (503, {})
    truth = for_a_while(second, failing(503), 4)
    second.pages["/health"] = (200, {})
    before = len(second.posts)
    wait_for(lambda: len(second.posts) > before + 5)
    done = run.stop()
    assert_outages(done, [truth], "replica_outages")
    summary = done.summary
    assert (summary["outages"], summary["availability"], summary["load"]["unsent"]) == ([], 1, 0)
    assert summary["requests"]["failed"] < 20 and f"The replica {second.url} was down" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (("--duration", 6), "complete"),
        (("--duration", 6, "--rate", 20), "complete"),
        (("--requests", 10_000, "--ready-timeout", 2), "interrupted"),
    ],
)
def test_a_server_that_never_comes_back_fails_the_run(going, simulator, flags, status):
    server = simulator(*FAST)
    run = going(server.url, *flags, "--slo", "outages<=1")
    server.process.kill()
    done = run.end()
    assert (done.code, done.summary["status"]) == (1, status)
    assert done.summary["missed"] == ["The server was still down at the end."]
    assert [one["ongoing"] for one in done.summary["outages"]] == [True]
    assert "leaves out the outage at the end" in " ".join(done.out.split())
    assert "latency bound" not in done.out  # none was given
    if "--rate" in flags:
        assert len(done.records) + done.summary["load"]["unsent"] == pytest.approx(120, rel=0.3)


def test_ctrl_c_ends_the_wait(going, simulator):
    server = simulator(*FAST)
    run = going(server.url, "--requests", 10_000)
    server.process.kill()
    wait_for(lambda: '"ongoing"' in (run.folder / "run.json").read_text())
    run.process.send_signal(signal.SIGINT)
    done = run.end()
    assert done.code == 130 and "still down" in done.out


@pytest.mark.slow
def test_scattered_failures_are_no_outage(run, simulator):
    server = simulator(*FAST, "--fault", "http_503=20%")
    done = run(server, "--keep-going", "--duration", 3, "--concurrency", 2)
    assert (done.summary["outages"], done.summary["availability"]) == ([], 1)
    assert done.summary["error_rate"] == pytest.approx(0.2, abs=0.1)


@pytest.mark.slow
def test_refusals_under_overload_are_no_outage(run, scripted):
    """Unstreamed, so that the server is silent for seconds while it refuses every trial."""
    slots = threading.Semaphore(2)

    def script(request):
        if not slots.acquire(blocking=False):
            return request.answer(503, {"error": "the queue is full"})
        time.sleep(3)
        slots.release()
        choice = {"index": 0, "message": {"content": "a"}, "finish_reason": "stop"}
        return request.answer(200, {"choices": [choice]})

    done = run(scripted(script), "--keep-going", "--duration", 5, "--no-stream", "--rate", 10)
    assert done.summary["requests"]["ok"] and done.summary["outages"] == []


@pytest.mark.slow
def test_a_long_prompts_prefill_is_no_outage(run, scripted, tmp_path):
    """On a server with one slot, where a trial would wait too."""
    slot, prompts = threading.Lock(), tmp_path / "prompts.jsonl"
    lengths = [10] * 5 + [10_000]
    prompts.write_text("".join(json.dumps({"prompt": "a " * n}) + "\n" for n in lengths))

    def script(request):
        with slot:
            request.say("a", wait=7 * (len(str(request.body)) > 10_000))

    flags = ("--dataset", prompts, "--no-shuffle", "--concurrency", 1, "--keep-going")
    done = run(server := scripted(script), *flags)
    assert (done.summary["outages"], len(server.posts)) == ([], 6)


def test_without_the_flag_no_availability_is_claimed(run, scripted):
    server = scripted()
    assert run(server, "--requests", 2).summary["availability"] is None
    refused = run(server, "--slo", "availability>=99.9%")
    assert refused.code == 2 and "--keep-going" in refused.err


def test_report_on_a_run_that_is_still_going(going, simulator):
    run = going(simulator(*FAST).url, "--duration", "10m", "--slo", "ttft_p50<10s")
    wait_for(lambda: '"records": 0' not in (run.folder / "run.json").read_text())
    live = cli("report", run.folder)
    live.folder = run.folder
    assert (live.code, live.summary["status"]) == (0, "running")
    assert "Still running" in live.out and "Passed" not in live.out
    assert 'http-equiv="refresh"' in (run.folder / "report.html").read_text()
    refused = cli("compare", run.folder, run.folder)
    assert refused.code == 2 and "still running" in refused.err
    done = run.stop()
    assert done.summary["status"] == "interrupted"
    assert 'http-equiv="refresh"' not in (run.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_long_run_refreshes_its_own_page(going, simulator):
    run = going(simulator(*FAST).url, "--duration", "10m", "--concurrency", 1)
    wait_for((page := run.folder / "report.html").exists, 200)
    assert "Still running" in page.read_text() and not (run.folder / "summary.json").exists()
    done = run.stop()
    assert "Still running" not in page.read_text() and not list(run.folder.glob(".*"))
    assert len(read_lines(run.folder / "records.jsonl")) == done.manifest["records"]
