"""TGIS over gRPC: captured messages, HTTP/2 from a scripted peer, and runs on the simulator."""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import PingAckReceived
from support import ROOT, Scripted, absent, free_port, pump, read_lines, wait_for

from benchclient.protocols.base import Generation, Guide
from benchclient.protocols.grpc import GrpcExchange, framed
from benchclient.protocols.http2 import Channel, call_headers
from benchclient.protocols.request import Request, Text
from benchclient.protocols.tgis import TGIS
from benchclient.protocols.tgis_messages import read_limits, write_name
from benchclient.simulator.grpc import Message, write
from benchclient.worker.messages import Job
from benchclient.worker.recording import to_record

CAPTURES = ROOT / "tests" / "captures" / "tgis"
NAMES = sorted({path.name.split(".")[0] for path in CAPTURES.iterdir()} - {"model-info"})
HEAD = [(":status", "200"), ("content-type", "application/grpc")]
OPENING, TOKEN, LAST = write({6: 5}), write({2: 1, 4: "a"}), write({2: 2, 4: "b", 7: 2})
FAST = ("--ttft-ms", 1, "--itl-ms", 0, "--output-tokens", 6)


def hi(max_tokens, **own):
    return Request("item#0", Text("Hi"), max_tokens=max_tokens, **own)


class Peer:
    """h2 as the server of one call. The test scripts it, and the client reads what it sent."""

    def __init__(self, stream=True):
        self.job = Job(0, hi(16))
        self.exchange = GrpcExchange(TGIS, Generation(stream=stream), self.job.request)
        self.channel, self.h2 = Channel(), H2Connection(H2Configuration(client_side=False))
        self.h2.initiate_connection()
        self.h2.receive_data(self.channel.greeting())
        self.channel.start(self.exchange.call, call_headers("/m", {"Host": "h"}, False), b"x")
        self.h2.receive_data(self.channel.output())

    def say(self, *messages, status=None, **options):
        if messages and not self.h2.streams[1].state_machine.headers_sent:
            self.h2.send_headers(1, HEAD)
        for message in messages:
            self.h2.send_data(1, framed(message), **options)
        if status:
            head = [] if self.h2.streams[1].state_machine.headers_sent else HEAD
            trailers = zip(("grpc-status", "grpc-message"), status, strict=False)
            self.h2.send_headers(1, [*head, *trailers], end_stream=True)
        return self

    def record(self, step=None, data=None):
        data = self.h2.data_to_send() if data is None else data
        for at in range(0, len(data), step or len(data)):
            body = self.channel.receive(data[at : at + (step or len(data))])
            if not self.exchange.over:
                self.exchange.feed(body, 5_000_000)
        if not self.exchange.over:
            self.exchange.closed()
        return to_record(self.job, "measure", self.exchange, 0, 0)


def capture(name):
    *messages, status = read_lines(CAPTURES / f"{name}.response.jsonl")
    return json.loads((CAPTURES / f"{name}.request.json").read_bytes()), messages, status["status"]


@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize("name", NAMES)
def test_captured_replies(name, step):
    request, messages, status = capture(name)
    stream = request["method"].endswith("Stream")
    trailers = ("0",) if status["code"] == "OK" else ("3", status["details"])
    peer = Peer(stream).say(*(bytes.fromhex(one["hex"]) for one in messages), status=trailers)
    record = peer.record(step)
    if not messages:
        assert (record.error.kind, record.error.message) == ("grpc_invalid_argument", trailers[1])
        return
    said = [one["decoded"] for one in messages] if stream else messages[0]["decoded"]["responses"]
    assert (record.status, record.finish_reason) == ("ok", "length")
    assert record.text == "".join(one.get("text", "") for one in said)
    assert record.input_tokens == said[0]["input_token_count"]
    assert record.output_tokens == said[-1]["generated_token_count"]
    assert len(peer.exchange.reply.stamps) == (record.output_tokens if stream else 1)


@pytest.mark.parametrize("name", NAMES)
def test_requests_are_the_captured_bytes(name):
    request = capture(name)[0]
    asked, stream = request["decoded"], request["method"].endswith("Stream")
    text = (asked["request"] if stream else asked["requests"][0])["text"]
    generation = Generation(model=asked["model_id"], stream=stream)
    prompt = Request("a#0", Text(text), max_tokens=asked["params"]["stopping"]["max_new_tokens"])
    assert TGIS.encode(generation, prompt) == framed(bytes.fromhex(request["hex"]))
    assert TGIS.route(generation) == request["method"]


def test_captured_model_info():
    request, (message,), _ = capture("model-info")
    assert write_name("smollm2").hex() == request["hex"]
    assert read_limits(bytes.fromhex(message["hex"])) == (4096, 1024)


def test_settings_reach_their_fields():
    def sent(prompt=None, **settings):
        return Message(TGIS.encode(Generation(**settings), prompt or hi(9))[5:])

    def decoding(*guide, **prompt):
        return sent(hi(9, **prompt), guide=Guide(*guide)).part(10).part(5)

    params = sent(
        ignore_eos=True, sampling={"temperature": 0.5, "top_k": 7, "sampling_seed": 0}
    ).part(10)
    assert (params.number(1), params.part(3).number(1), params.part(3).number(2)) == (1, 9, 9)
    assert (params.part(2).number(1), params.part(2).number(2)) == (0.5, 7)
    assert 5 in params.part(2)  # a seed of 0 is a seed
    assert 2 not in sent(sampling={"temperature": 0, "top_k": 7}).part(10)
    assert sent(hi(9, model="lora")).text(4) == "lora"
    own = sent(hi(9, fields={"temperature": 2, "stop": "."}), sampling={"temperature": 0}).part(10)
    assert (own.part(2).number(1), own.part(3).texts(4)) == (2, ["."])
    assert json.loads(decoding("schema", {"type": "object"}).text(4)) == {"type": "object"}
    assert decoding("json").number(3) == 1
    assert decoding("regex", "a+").text(5) == "a+"
    assert decoding("choice", ["是", "no"]).part(6).texts(1) == ["是", "no"]
    assert 5 not in decoding("regex", "a+", unguided=True)


@pytest.mark.parametrize(
    ("messages", "status", "kind", "words"),
    [
        ([OPENING, TOKEN], ("0",), "truncated", "without a stop reason"),
        ([OPENING, TOKEN, LAST], None, "truncated", "closed in mid-reply"),
        ([OPENING, TOKEN, LAST], ("13", "%E5%9D%8F 100%"), "grpc_internal", "坏 100%"),
        ([], ("99",), "grpc_unknown", "no message"),
        ([OPENING, write({2: 1, 7: 3})], ("0",), "server_error", "CANCELLED"),
        ([OPENING, write({2: 1, 7: 4})], ("0",), "server_error", "TIME_LIMIT"),
        ([OPENING, write({2: 1, 7: 7})], None, "server_error", "ERROR"),
        ([OPENING, b"\xff\xff", LAST], ("0",), "protocol", "not a message"),
    ],
)
def test_failures(messages, status, kind, words):
    error = Peer().say(*messages, status=status).record().error
    assert error.kind == kind
    assert words in error.message


def test_a_stream_that_ends_or_is_reset_without_trailers():
    peer = Peer().say(OPENING, TOKEN).say(LAST, end_stream=True)
    assert "without its trailers" in peer.record().error.message
    assert peer.channel.spent
    peer = Peer().say(OPENING, TOKEN)
    peer.h2.reset_stream(1, 2)
    assert peer.record().error.message == "the server reset the stream (INTERNAL_ERROR)"


def test_a_gateways_page_keeps_its_status():
    peer = Peer()
    peer.h2.send_headers(1, [(":status", "502"), ("content-type", "text/html")])
    peer.h2.send_data(1, b"Bad Gateway", end_stream=True)
    error = peer.record().error
    assert (error.kind, error.message) == ("http_502", "Bad Gateway")


def test_pings_padding_and_a_goodbye_in_mid_reply_do_no_harm():
    peer = Peer().say(OPENING, TOKEN, pad_length=7)
    peer.h2.ping(b"12345678")
    before, goodbye = peer.h2.data_to_send(), bytes.fromhex("000008070000000000 00000001 00000000")
    after = peer.say(LAST, status=("0",)).h2.data_to_send()
    record = peer.record(1, before + goodbye + after)
    assert (record.status, record.text, record.finish_reason) == ("ok", "ab", "eos_token")
    assert (peer.channel.spent, peer.channel.refused) == (True, False)
    answers = peer.h2.receive_data(peer.channel.output())
    assert any(isinstance(event, PingAckReceived) for event in answers)


@pytest.mark.parametrize("kind", ["0a", "0c", "ee"], ids=["alt-svc", "origin", "unknown"])
def test_frames_of_extensions_are_ignored(kind):
    peer = Peer().say(OPENING, TOKEN)
    before, extension = peer.h2.data_to_send(), bytes.fromhex(f"000000 {kind} 00 00000000")
    after = peer.say(LAST, status=("0",)).h2.data_to_send()
    assert peer.record(1, before + extension + after).status == "ok"


def test_a_call_that_was_never_begun_is_known_to_be_refused():
    goodbye, reset = Peer(), Peer()
    goodbye.h2.close_connection(last_stream_id=0)
    reset.h2.reset_stream(1, 7)
    for peer in (goodbye, reset):
        assert peer.record().error.kind == "truncated"
        assert (peer.channel.refused, peer.exchange.started) == (True, False)


def test_damaged_or_cut_bytes_always_end_in_a_record():
    def script():
        peer = Peer()
        peer.channel.receive(peer.h2.data_to_send())
        return peer, peer.say(OPENING, TOKEN, LAST, status=("0",)).h2.data_to_send()

    rng = random.Random(0)
    for cut in range(1, len(script()[1])):
        peer, data = script()
        assert peer.record(3, data[:cut]).error.kind == "truncated"
        for _ in range(8):
            peer, data = script()
            assert peer.record(3, data[:cut] + rng.randbytes(1) + data[cut + 1 :]).status


@pytest.fixture
def tgis(simulator, run):
    def start(server_flags, *flags, **options):
        server = simulator("--grpc-port", 0, *server_flags)
        return run(server.grpc_url, "--protocol", "tgis", *flags, **options)

    return start


@pytest.mark.alone
def test_a_run_measures_the_known_delays_on_reused_connections(tgis):
    delays = ("--ttft-ms", 100, "--itl-ms", 20, "--ready-after", 2, "--max-output-tokens", 99)
    done = tgis(delays, "--requests", 12, "--concurrency", 3, "--ignore-eos", "--max-tokens", 8)
    assert (done.code, done.summary["tokens"]["output"]) == (0, 96)
    assert 100 <= done.summary["metrics"]["ttft_ms"]["p50"] < 130
    assert done.summary["metrics"]["itl_ms"]["p50"] == pytest.approx(20, abs=4)
    assert done.summary["metrics"]["connect_ms"]["n"] == 3
    server = done.manifest["server"]
    assert (server["engine"], server["simulated"], server["max_output_tokens"]) == ("tgis", 1, 99)


@pytest.mark.parametrize("mode", [(), ("--no-stream",)])
def test_each_fault_has_its_kind(tgis, mode):
    kinds = ("http_429", "truncated", "reset", "server_error", "abort", "garbage", "stall")
    faults = [f"--fault={kind}=10%" for kind in kinds]
    done = tgis((*FAST, *faults), *mode, "--requests", 20, "--concurrency", 2, "--idle-timeout", 1)
    expected = {"truncated": 4, "server_error": 4, "protocol": 2, "timeout": 2}
    assert (done.code, done.errors) == (1, expected | {"grpc_resource_exhausted": 2})


@pytest.mark.parametrize("mode", [(), ("--no-stream",)])
def test_prompts_and_replies_larger_than_a_window(tgis, tmp_path, mode):
    prompts = tmp_path / "long.jsonl"
    prompts.write_text(json.dumps({"prompt": "considerable " * 100_000}) + "\n")
    flags = ("--dataset", prompts, "--requests", 2, "--concurrency", 1, "--max-tokens", 15_000)
    done = tgis(FAST, *flags, "--ignore-eos", *mode)
    counts = [(one["input_tokens"], one["output_tokens"]) for one in done.records]
    assert counts == [(100_000, 15_000)] * 2


def test_a_row_that_tgis_cannot_express_fails_alone(tgis, tmp_path):
    prompts = tmp_path / "rows.jsonl"
    prompts.write_text('{"prompt": "a", "min_p": 0.1}\n{"prompt": "b", "top_p": 0.5}\n')
    done = tgis(FAST, "--dataset", prompts)
    assert (done.errors, done.summary["requests"]["ok"]) == ({"client": 1}, 1)
    assert "min_p" in done.summary["errors"][0]["message"]


def test_guided_decoding_working_and_broken(tgis):
    flags = ("--regex", r"[0-9]{2}-x", "--requests", 2)
    assert [one["text"] for one in tgis(FAST, *flags).records] == ["00-x"] * 2
    assert tgis((*FAST, "--guided", "broken"), *flags).errors == {"grpc_internal": 2}


def test_mutual_tls_and_the_key(simulator, run, certificates):
    ours = f"{certificates}/ours-"
    server = simulator(
        *(*FAST, "--grpc-port", 0, "--api-key", "the-right-key"),
        *("--tls-cert", ours + "server.pem", "--tls-key", ours + "server.key"),
        *("--tls-client-ca", ours + "ca.pem"),
    )
    flags = ["--protocol", "tgis", "--requests", 4, "--ca-cert", ours + "ca.pem"]
    done = run(server.grpc_url, *flags)
    assert (done.code, "wants a client certificate" in done.err) == (2, True)
    flags += ["--client-cert", ours + "client.pem", "--client-key", ours + "client.key"]
    assert run(server.grpc_url, *flags).errors == {"grpc_unauthenticated": 4}
    flags += ["--api-key", "the-right-key", "--management-url", server.management_url]
    assert run(server.grpc_url, *flags).code == 0


def test_mistakes_are_named_before_anything_is_measured(simulator, run):
    server = simulator("--grpc-port", 0)
    for url, flags, code, words in (
        (server.url, (), 2, "does not speak gRPC"),
        (server.grpc_url, ("--extra-body", '{"top_k": 1}'), 2, 'no field named "top_k"'),
        (f"127.0.0.1:{free_port()}", ("--ready-timeout", 1), 3, "Connection refused"),
    ):
        done = run(url, "--protocol", "tgis", *flags)
        assert (done.code, words in done.err) == (code, True), done.err


def test_a_missing_extra_is_one_line(tmp_path):
    script = "import sys; sys.modules['h2'] = None; from benchclient.cli.main import main; main()"
    flags = ["--url", f"127.0.0.1:{free_port()}", "--dataset", "sample", "--protocol", "tgis"]
    command = [sys.executable, "-c", script, "run", *flags]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert re.search(r"needs: pip install 'benchclient\[grpc\]'\n$", done.stderr)


NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port} http2; keepalive_requests 3;
    location / {{ grpc_pass {behind}; }}
  }}
}}
"""


@pytest.mark.slow
def test_a_gateway_that_says_goodbye_during_every_third_call(simulator, run, tmp_path):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        absent("nginx is not installed")
    behind, port = simulator(*FAST, "--grpc-port", 0).grpc_url.replace("http", "grpc"), free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, behind=behind))
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for((tmp_path / "nginx.pid").exists)
            flags = ("--protocol", "tgis", "--requests", 12, "--concurrency", 1)
            done = run(f"127.0.0.1:{port}", *flags)
        finally:
            process.terminate()
    assert (done.errors, done.summary["metrics"]["connect_ms"]["n"]) == ({}, 4)
    assert not any(one.get("retried") for one in done.records)


def test_a_proxy_tunnels_it_even_without_tls(simulator, scripted, run):
    port, tunnels = urlsplit(simulator(*FAST, "--grpc-port", 0).grpc_url).port, []

    def connect(request):
        tunnels.append(request.path)
        with socket.create_connection(("127.0.0.1", port)) as behind:
            # The server's settings arrive in one piece with the proxy's answer.
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + behind.recv(1000))
            threading.Thread(target=pump, args=(behind, request.connection), daemon=True).start()
            pump(request.connection, behind)
        request.close_connection = True

    proxy = scripted()
    proxy.RequestHandlerClass = type("Tunnel", (Scripted,), {"do_CONNECT": connect})
    flags = ("--protocol", "tgis", "--proxy", proxy.url, "--requests", 4, "--ready-timeout", 5)
    assert run(f"127.0.0.1:{port}", *flags).code == 0
    assert len(tunnels) == 6  # health, the limits, and one a request
