"""Fuzzes a parser with atheris, outside CI. What it finds belongs in a test.

    pip install atheris
    python tests/tools/fuzz.py TARGET CORPUS -max_total_time=120 -rss_limit_mb=1024

TARGET is framers, exchange, events, named_events or http2. CORPUS is a folder of your own, which is
seeded with real servers' bytes. An input's first byte chooses the variant, and its second the size
of a read.
"""

import json
import re
import sys
from functools import cache
from pathlib import Path

import atheris
import msgspec

TESTS = Path(__file__).parent.parent
sys.path[:0] = [str(TESTS.parent), str(TESTS)]

with atheris.instrument_imports(include=["benchclient.protocols", "benchclient.worker", "h2"]):
    from h2.config import H2Configuration
    from h2.connection import H2Connection
    from replaying import replay, stream
    from support import HEAD, LAST_CHUNK, chunk

    from benchclient.protocols import PROTOCOLS
    from benchclient.protocols.base import Generation
    from benchclient.protocols.framers import DelimitedFramer, EventStreamFramer, Unreadable
    from benchclient.protocols.grpc import GrpcExchange, MessageFramer, framed
    from benchclient.protocols.http2 import Channel, call_headers
    from benchclient.protocols.request import Request, Text
    from benchclient.worker.messages import Job
    from benchclient.worker.recording import to_record

OVER_HTTP = [name for name, one in PROTOCOLS.items() if one.transport == "http"]
SETTINGS = [
    {},
    {"stream": False},
    {"engine": "mindie", "ignore_eos": True},
    {"extra_body": {"n": 2}},
]
FIELDS = ["content", "reasoning", "reasoning_details", "tool_calls"]
TEXTS = ["", "-", " word", "\ud83d", "\ude00", "</think>", None, [{"type": "text", "text": "a"}]]
FINISHES = [None, None, "null", "stop"]
JOB = Job(0, Request("item#0", Text("Hi"), max_tokens=16))
HEADERS = call_headers("/a/B", {"Host": "localhost"}, secure=False)


def reads(data, size):
    return [data[at : at + size + 1] for at in range(0, len(data), size + 1)]


def check_record(record):
    assert msgspec.json.decode(msgspec.json.encode(record), type=type(record)) == record
    assert (record.status == "failed") == (record.error is not None)
    assert all(gap >= 0 for gap in record.gaps_ms) and (record.tpot_ms or 0) >= 0
    assert len(record.event_tokens) in (0, len(record.gaps_ms) + 1)
    assert (record.reasoning_tokens or 0) <= (record.output_tokens or 0)


def framers(variant, size, data):
    """Any split gives the same frames."""

    def frames(pieces):
        framer = (EventStreamFramer, DelimitedFramer, MessageFramer)[variant % 3]()
        try:
            return [frame for piece in pieces for frame in framer.feed(piece)] + framer.finish()
        except Unreadable:
            return None

    assert frames(reads(data, size)) == frames([data])


def exchange(variant, size, data):
    """A response, or a body alone, ends in a record that can be stored, however it is split."""
    protocol, settings = OVER_HTTP[variant % len(OVER_HTTP)], SETTINGS[variant // 64]
    if not data.startswith(b"HTTP/"):
        data = HEAD + chunk(data) + LAST_CHUNK
    record = replay(list(enumerate(reads(data, size + 15), 1)), protocol, **settings)
    check_record(record)
    whole = replay([(1, data)], protocol, **settings)
    assert record.status == whole.status
    assert record.status != "ok" or (record.text, record.output_tokens) == (
        whole.text,
        whole.output_tokens,
    )


def events(variant, size, data):
    """Well-formed chat events in any order, which changing single bytes seldom makes."""
    steps = []
    for ms, (shape, count) in enumerate(zip(data[:200:2], data[1::2], strict=False), 1):
        fields = {FIELDS[shape >> 3 & 3]: TEXTS[shape & 7]}
        choice = {"index": shape >> 7, "delta": fields, "finish_reason": FINISHES[shape >> 5 & 3]}
        usage = {"completion_tokens": count & 31, "reasoning_tokens": count >> 5 & 3}
        event = {"choices": [choice], "usage": usage if count > 127 else None}
        steps.append((ms, b"data: %b\n\n" % json.dumps(event).encode()))
    check_record(stream(*steps, **SETTINGS[variant // 64]))


@cache
def captured_events(route):
    """One of each kind that real servers sent on the route."""
    kinds = {}
    for path in sorted(TESTS.glob(f"captures/*/{route}-*stream*.response.http")):
        for event in re.findall(rb"event: .*\ndata: .*\n\n", path.read_bytes()):
            names = re.findall(rb'"(?:type|status|stop_reason)":"(.*?)"', event)
            kinds[(path.parent, *names)] = event
    return list(kinds.values())


def named_events(variant, size, data):
    """Real events of Responses or Messages, in any order."""
    protocol = ("openai-responses", "anthropic-messages")[variant % 2]
    known = captured_events(protocol.partition("-")[2])
    steps = [(ms, known[place % len(known)]) for ms, place in enumerate(data[:100], 1)]
    check_record(stream(*steps, protocol=protocol, **SETTINGS[variant // 64]))


def http2(variant, size, data):
    """Whatever a server sends, nothing is raised but for a port that has no HTTP/2."""
    channel, call = Channel(), GrpcExchange(PROTOCOLS["tgis"], Generation(), JOB.request)
    channel.greeting()
    channel.start(call.call, HEADERS, bytes(70_000 if variant % 8 == 7 else 9))
    try:
        for stamp, piece in enumerate(reads(data, size), 1):
            body = channel.receive(piece)
            channel.output()
            if not call.over:
                call.feed(body, stamp)
    except Unreadable:
        assert not channel.greeted
    if call.call.ended and not channel.spent:
        channel.start(type(call.call)(), HEADERS, b"again")
    call.closed()
    check_record(to_record(JOB, "measure", call, 0, 0))


def grpc_reply():
    client, server = Channel(), H2Connection(H2Configuration(client_side=False))
    greeting = client.greeting()
    client.start(GrpcExchange(PROTOCOLS["tgis"], Generation(), JOB.request).call, HEADERS, b"x")
    server.initiate_connection()
    server.receive_data(greeting + client.output())
    server.send_headers(1, [(":status", "200"), ("content-type", "application/grpc")])
    server.send_data(1, framed(b'\x10\x01"\x01a') + framed(b'\x10\x02"\x01b8\x01'), pad_length=2)
    server.ping(bytes(8))
    server.send_headers(1, [("grpc-status", "0")], end_stream=True)
    server.close_connection()
    return server.data_to_send()


def seeds(target):
    if target is http2:
        yield b"\0\xff" + grpc_reply()
        return
    for path in sorted(TESTS.glob("captures/*/*.response.http")):
        if len(raw := path.read_bytes()) < 8000:
            # Its first byte chooses the protocol that it was sent on.
            route = path.name.split(".")[0].partition("-")[0]
            variant = next((at for at, name in enumerate(OVER_HTTP) if name.endswith(route)), 0)
            body = b"\n\n".join(line for line in raw.splitlines() if b"{" in line)
            yield from (bytes([variant, 255]) + seed for seed in (raw, body))


def main():
    program, name, corpus, *flags = sys.argv
    target = {one.__name__: one for one in (framers, exchange, events, named_events, http2)}[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup(
        [program, corpus, f"-artifact_prefix={corpus}/", *flags],
        lambda data: target(data[0], data[1], data[2:]) if data[2:] else None,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
