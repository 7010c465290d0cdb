"""Reads that pile up before they are parsed give the same record, and keep nobody waiting."""

import contextlib
import gzip
import json
import random
import re
import socket
import ssl
from itertools import pairwise

import gevent
import msgspec
import pytest
from made import made_setup
from replaying import replay
from support import DONE, FINISH, HEAD, LAST_CHUNK, ROOT, chunk, delta, event, token, usage

from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Generation
from benchclient.protocols.exchange import Exchange
from benchclient.protocols.lone_events import lone_frames, template_of
from benchclient.protocols.request import Request, Text
from benchclient.worker.clock import Clock
from benchclient.worker.connection import Connection, Dialer
from benchclient.worker.deferred import DeferredWork
from benchclient.worker.messages import Job
from benchclient.worker.stopwatch import Stopwatch
from benchclient.worker.tls_session import ReadSizes, Tls

MS = 1_000_000
PROTOCOL_OF = {
    "/v1/chat/completions": "openai-chat",
    "/v1/completions": "openai-completions",
    "/v1/responses": "openai-responses",
    "/v1/messages": "anthropic-messages",
    "/generate": "vllm-generate",
}
ERROR = event({"error": {"message": "out of memory"}})
ODD_EVENTS = [
    *(token(""), token("a") * 3, token("你", usage=9), delta(reasoning_content="hm"), usage(5)),
    *(
        b": ping\n\n",
        b"\n\n",
        b"\n",
        b"data: {\n\n",
        b"data:\n\n",
        b"event: error\n",
        b"Failed\n\n",
    ),
    *(token("a").replace(b"\n", b"\r\n"), token("a")[:-1], token("a")[:20], FINISH, DONE, ERROR),
    *(
        token("a").replace(b", ", b",\r"),
        token("a").replace(b", ", b",\ndata: "),
        token("x" * 5000),
    ),
]
TOKEN_OF = {
    "openai-chat": token,
    "tgi": lambda text: event({"token": {"id": 1, "text": text}}),
    "triton": lambda text: event({"text_output": text}),
    "mindie-native": lambda text: event({"token": {"id": [1], "text": text}}),
}


class ScriptedClock(Clock):
    """Each read comes a millisecond after the last. The worker was late for those in `late`."""

    late, step = (), MS

    def stamps(self, reads, earliest):
        stamps = [earliest + self.step * n for n in range(1, len(reads) + 1)]
        for place, stamp in enumerate(stamps):
            blind_since = stamp - self.step - (100 * MS if self.reads in self.late else 0)
            reads[place] = (*reads[place][:-1], blind_since)
            self.reads += 1
        return stamps


@pytest.fixture(scope="module")
def deferred():
    return DeferredWork()


@pytest.fixture
def no_hurry(monkeypatch):
    """So that a stall of the test does not end a reply between its end marker and the rest."""
    monkeypatch.setattr("benchclient.worker.stopwatch._LINGER_NS", 20_000 * MS)


@pytest.fixture
def many_streams(monkeypatch):
    monkeypatch.setattr(DeferredWork, "put_off", 10_000)


@pytest.fixture
def tls_contexts(certificates):
    """The client's and the server's, and the sizes of reads that the client learns."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificates / "ours-server.pem", certificates / "ours-server.key")
    return ssl.create_default_context(cafile=certificates / "ours-ca.pem"), server, ReadSizes()


@pytest.fixture(params=["plain", "tls", "tls, every read decrypted late"])
def contexts(request, tls_contexts):
    if request.param.endswith("late"):
        request.getfixturevalue("many_streams")
        sizes = tls_contexts[2]
        sizes.mid_reply, sizes.add = range(1, 1 << 20), lambda size, ends_with_event: None
    return None if request.param == "plain" else tls_contexts


class TlsServer:
    """Has shaken hands with `client`, in memory."""

    def __init__(self, client_context, context, sizes, splits=True):
        self.client, self._outgoing = Tls(client_context, "server.example", sizes), ssl.MemoryBIO()
        self._splits = splits
        self._session = context.wrap_bio(self.client.outgoing, self._outgoing, server_side=True)
        self._rng = random.Random(0)
        for session in (self.client.session, self._session) * 2:
            self.client.incoming.write(self._outgoing.read())
            with contextlib.suppress(ssl.SSLWantReadError):
                session.do_handshake()

    def packets(self, piece):
        """Some records come in two reads, of which the first yields nothing."""
        self._session.write(piece)
        raw = self._outgoing.read()
        cut = self._rng.randrange(1, min(len(raw), 40))
        return self._rng.choice([[raw], [raw[:cut], raw[cut:]]]) if self._splits else [raw]


class Line:
    """One request on a real socket, with the worker's own loop. The test is the server."""

    def __init__(
        self, deferred, protocol="openai-chat", clock=None, drop_after=(), tls=None, **limits
    ):
        self._tls = tls
        self.clock, (near, self._far) = clock or Clock(), socket.socketpair()
        self.clock.blind_since = 1 << 62  # as the monitor keeps it while the worker is on time
        near.setblocking(False)
        setup = made_setup(protocol=protocol, **limits)
        dialer = Dialer(setup.targets[0], self.clock, deferred, 1)
        self.connection = Connection(near, tls and tls.client, self.clock, deferred, 0)
        dialer.put_back(self.connection)
        self.stopwatch = Stopwatch(setup, [dialer], deferred)
        job = Job(0, Request("item#0", Text("Hi"), max_tokens=16), drop_after=drop_after)
        self.request = gevent.spawn(self.stopwatch.measure, job, b"request", "measure")
        gevent.idle()
        self._far.recv(100)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()
        self._far.close()

    def write(self, *pieces):
        if self._tls:
            pieces = [packet for piece in pieces for packet in self._tls.packets(piece)]
        for piece in pieces:
            if not (self.request.ready() or self.connection.closed):
                self._far.sendall(piece)
                for _ in range(4):  # on a busy machine, each step may take a slice of its own
                    gevent.idle()

    def hang_up(self):
        self._far.close()

    @property
    def heard_s(self):
        return self.stopwatch.pulse(None).heard_s[0]


def comparable(record):
    """Without what depends on the real time, or on the connection."""
    return msgspec.structs.replace(
        record, sent_s=0, ended_s=0, connect_ms=None, worker=0, replica=0, merged_events=0
    )


def check(deferred, protocol, pieces, late=(), contexts=None):
    records = []
    for batch in (1, 2 + len(pieces) % 3, len(pieces) + 1):
        clock = ScriptedClock()
        clock.late = late
        with Line(deferred, protocol, clock, tls=contexts and TlsServer(*contexts)) as line:
            for count, piece in enumerate(pieces, start=1):
                line.write(piece)
                if count % batch == 0:
                    line.connection.parse()
            line.hang_up()
            records.append(line.request.get(timeout=20))
    expected = comparable(replay(list(enumerate(pieces, start=1)), protocol))
    assert list(map(comparable, records)) == [expected] * 3, pieces
    assert len({one.merged_events for one in records}) == 1, pieces


def split(raw, rng):
    """Mostly after each chunk, as servers write, but also anywhere else."""
    share = rng.choice([1, 0.9, 0.5])
    cuts = {end.end() for end in re.finditer(rb"[\n\0]\r\n", raw) if rng.random() < share}
    cuts = sorted({0, len(raw), *cuts, *rng.choices(range(len(raw)), k=rng.choice([0, 1, 8]))})
    return [raw[start:end] for start, end in pairwise(cuts)]


def test_any_split_of_a_captured_stream_gives_the_same_record(deferred, no_hurry, contexts):
    rng, seen = random.Random(0), set()
    for path in sorted(ROOT.glob("tests/captures/*/*stream*.response.http")):
        request = json.loads(path.with_name(f"{path.name.split('.')[0]}.request.json").read_bytes())
        seen.add(protocol := PROTOCOL_OF[request["path"]])
        for _ in range(3):
            check(deferred, protocol, split(path.read_bytes(), rng), contexts=contexts)
    assert seen == set(PROTOCOL_OF.values())


@pytest.mark.parametrize("protocol", TOKEN_OF)
def test_any_split_of_a_generated_stream_gives_the_same_record(
    deferred, no_hurry, contexts, protocol
):
    rng = random.Random(protocol)
    for _ in range(80):
        events = [TOKEN_OF[protocol](rng.choice(["a", " the", "你", "\n\n"])) for _ in range(12)]
        for odd in rng.choices(ODD_EVENTS, k=rng.randrange(4)):
            events.insert(rng.randrange(len(events)), odd)
        raw = bytearray(HEAD + b"".join(map(chunk, events)))
        raw += rng.choice([chunk(FINISH + DONE), b""]) + rng.choice([LAST_CHUNK, b""])
        if rng.random() < 0.2:
            raw[rng.randrange(len(HEAD), len(raw))] = rng.choice(b"\r\n0f{x")
        check(deferred, protocol, split(bytes(raw), rng), rng.sample(range(16), k=8), contexts)


@pytest.mark.parametrize("protocol", TOKEN_OF)
def test_a_read_of_many_events_gives_the_same_record_as_small_ones(protocol):
    rng = random.Random(protocol)
    for _ in range(100):
        events = [TOKEN_OF[protocol](rng.choice(["a", " the", "你", "\n\n"])) for _ in range(120)]
        for odd in rng.choices(ODD_EVENTS, k=rng.randrange(3)):
            events.insert(rng.randrange(len(events)), odd)
        raw = bytearray(HEAD + b"".join(map(chunk, [*events, FINISH, DONE])) + LAST_CHUNK)
        if rng.random() < 0.3:
            raw[rng.randrange(len(HEAD), len(raw))] = rng.choice(b"\r\n0f{x")
        cuts = sorted({0, len(raw), *rng.choices(range(len(raw)), k=rng.randrange(3))})
        large = [(ms, bytes(raw[start:end])) for ms, (start, end) in enumerate(pairwise(cuts), 1)]
        small = [(ms, one[at : at + 500]) for ms, one in large for at in range(0, len(one), 500)]
        assert comparable(replay(large, protocol)) == comparable(replay(small, protocol)), large


def test_bytes_that_only_look_like_a_chunk_with_one_event(deferred, no_hurry):
    first, lookalike = token("a"), chunk(token("b"))
    within_a_chunk = [
        HEAD,
        b"%x\r\n%b\r\n" % (len(first + lookalike) + 2, first),
        lookalike,
        b"\r\n",
    ]
    unchunked = [b"HTTP/1.1 200 OK\r\n\r\n", first + b"\r\n", lookalike]
    within_an_event = [HEAD, chunk(first), chunk(b"event: error\n"), lookalike]
    stored = gzip.compress(first + token("b"), compresslevel=0)
    cut = stored.index(first) + len(first)
    compressed = [HEAD[:-2] + b"Content-Encoding: gzip\r\n\r\n", chunk(stored[:cut]), lookalike]
    for pieces in (within_a_chunk, unchunked, within_an_event, [*compressed, chunk(stored[-8:])]):
        check(deferred, "openai-chat", pieces)


TEXTS = ["a", " the", "你", '"', "\\", "%s", "%", "content", "m", "\n", "x" * 200, "😀"]
NO_TEXTS = [
    *(b'""', b"null", b"7", b'"', b'"a","b"', b'"a","reasoning":"b"', b'["a"]', b'"a\\"'),
    *(b'\n\n"a"', b'"a"\r', b' "a"', b'"a\nb"', b'"\\ud83d"', b'"\\ude00"', b'"\xe4\xbd"'),
]


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize(
    ("protocol", "form"),
    [
        ("openai-chat", b'data: {"id":"9%s","choices":[{"delta":{"content":TEXT}}],"model":"m"}'),
        ("openai-completions", b'data:{"choices":[{"text":TEXT,"finish_reason":null}],"id":"a"}'),
        ("anthropic-messages", b'event: content_block_delta\ndata: {"delta":{"text":TEXT}}'),
        ("openai-responses", b'data: {"type":"response.output_text.delta","delta":TEXT}'),
    ],
)
def test_events_that_differ_only_where_their_text_is(deferred, no_hurry, protocol, form, escaped):
    rng = random.Random(protocol)
    for odd in [None] * 10 + NO_TEXTS:
        strings = [
            json.dumps(one, ensure_ascii=escaped).encode() for one in rng.choices(TEXTS, k=8)
        ]
        events = [form.replace(b"TEXT", one) + b"\n\n" for one in (*strings, odd or b'"z"')]
        if not odd:  # another field holds the first text, and then changes alone
            events = [one.replace(b"}\n\n", b',"x":%b}\n\n' % strings[1]) for one in events]
            events[2] = events[1].replace(b'"x":%b' % strings[1], b'"x":"other"')
        pieces = [HEAD, *map(chunk, events)]
        check(deferred, protocol, pieces)
        check(deferred, protocol, [*pieces[:4], pieces[-1], *pieces[4:-1]])


@pytest.mark.parametrize("server", ["vllm", "llama.cpp", "ollama"])
def test_the_token_events_of_real_servers_share_a_template(server):
    raw = (ROOT / f"tests/captures/{server}/chat-stream-usage.response.http").read_bytes()
    reads = [chunk(one) for one in re.findall(rb"data: .*\n\n", raw)[2:4]]
    decode = PROTOCOLS["openai-chat"].decoder(Generation(), Request("item#0", Text("Hi")))
    sent = [json.loads(read[read.index(b"{") :])["choices"][0]["delta"] for read in reads]
    template = template_of(reads[0], lone_frames(reads)[0], decode)
    assert template.texts(reads) == [one["content"] for one in sent]


def in_batches(protocol, *batches):
    """An exchange that has had its first event, and then those of each batch at once."""
    exchange = Exchange(PROTOCOLS[protocol], Generation(), Request("item#0", Text("Hi")))
    exchange.feed(HEAD + batches[0][0], 0)
    taken = [exchange.feed_lone_events(reads, [1] * len(reads)) for reads in batches[1:]]
    return exchange, taken


@pytest.mark.parametrize("escaped", [True, False])
def test_only_the_first_batch_of_like_events_is_decoded(monkeypatch, escaped):
    text = json.dumps({"choices": [{"delta": {"content": "你"}}]}, ensure_ascii=escaped)
    reads = [chunk(f"data: {text}\n\n".encode())] * 5
    exchange, _ = in_batches("openai-chat", reads, reads)
    monkeypatch.delattr("benchclient.protocols.openai._read")
    assert exchange.feed_lone_events(reads, [2] * 5) == 5
    assert exchange.reply.stamps.tolist() == [0, *[1] * 5, *[2] * 5]


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("odd", [b"%x" % (len(token("a")) + 1), b"%x" % (len(token("a")) - 1)])
def test_a_chunk_of_another_size_is_left_to_the_http_parser(odd, before):
    usual = chunk(token("a"))
    batches = [[usual]] * (1 + before) + [[usual, odd + usual[len(odd) :]]]
    assert in_batches("openai-chat", *batches)[1][-1] == 1


def test_an_event_that_differs_elsewhere_is_decoded():
    usual = chunk(token("a"))
    finished = usual.replace(b'"finish_reason": null', b'"finish_reason":"eos"')
    exchange, _ = in_batches("openai-chat", [usual], [usual], [usual, finished])
    assert exchange.reply.finish_reason == "stop"


def test_text_after_reasoning_is_not_taken_again_from_the_last_event():
    def said(kind, **fields):
        return chunk(event({"type": f"response.{kind}", **fields}))

    words = [said("output_text.delta", delta=word) for word in "abc"]
    exchange, _ = in_batches("openai-responses", [said("reasoning_text.delta", delta="hm")], words)
    output = [{"type": "message", "content": [{"type": "output_text", "text": "abc"}]}]
    exchange.feed(said("completed", response={"status": "completed", "output": output}), 2)
    assert (exchange.reply.text, len(exchange.reply.stamps)) == ("abc", 4)


START = HEAD, chunk(token("a")), chunk(token("b")), chunk(token("c"))


def test_the_first_token_is_heard_at_once_and_the_others_soon(deferred):
    with Line(deferred, clock=ScriptedClock()) as line:
        line.write(*START[:2])
        first = line.heard_s
        line.write(*START[2:])
        assert 0 < first == line.heard_s
        gevent.sleep(0.25)
        gevent.idle()
        assert line.heard_s == pytest.approx(first + 0.002)
        line.hang_up()
        line.request.get(timeout=20)


@pytest.mark.parametrize("busy", [False, True])
def test_the_end_of_a_silence_is_heard_at_once(deferred, monkeypatch, contexts, busy):
    if busy:  # then the work that was put off is not done
        monkeypatch.setattr(deferred, "add_later", lambda work: None)
    with Line(deferred, tls=contexts and TlsServer(*contexts)) as line:
        line.write(*START[:2])
        before = line.heard_s
        assert line.connection.on_batch
        line.write(*START[2:])
        gevent.sleep(0.3)
        line.write(chunk(token("d")))
        assert line.heard_s > before + 0.29
        line.hang_up()
        line.request.get(timeout=20)


@pytest.mark.parametrize(
    "end",
    [
        [chunk(DONE) + LAST_CHUNK],
        [chunk(DONE), b"0\r\n", b"\r\n"],
        [chunk(DONE), b"0\r\nTrailer: 1\r\n\r\n"],
        [chunk(ERROR), LAST_CHUNK],
    ],
)
def test_the_end_of_the_body_frees_the_slot_at_once(deferred, end):
    with Line(deferred) as line:
        line.write(*START, *end)
        assert line.request.ready() and line.request.value.text == "abc"


@pytest.mark.parametrize(
    ("last", "limits", "kind"),
    [
        (DONE, {}, None),
        (ERROR, {}, "server_error"),
        (b"data: {]\n\n", {}, "protocol"),
        (token(""), {"idle_timeout": 0.3}, "timeout"),
        (token(""), {"request_timeout": 0.3}, "timeout"),
    ],
)
def test_a_reply_that_is_left_open_ends_soon(deferred, last, limits, kind):
    with Line(deferred, **limits) as line:
        line.write(*START, chunk(last))
        record = line.request.get(timeout=0.6)
    assert (record.error and record.error.kind, record.text) == (kind, "abc")


def test_tokens_that_wait_to_be_parsed_hold_off_the_idle_timeout(deferred):
    clock = ScriptedClock()
    clock.step = 50 * MS
    with Line(deferred, clock=clock, idle_timeout=0.1) as line:
        line.write(*START[:2], *[chunk(token("b"))] * 40)
        gevent.sleep(0.3)
        line.write(chunk(DONE) + LAST_CHUNK)
        assert line.request.get(timeout=20).status == "ok"


def test_a_request_is_dropped_at_its_own_token(deferred):
    with Line(deferred, drop_after=(3,)) as line:
        line.write(*START)
        gevent.sleep(0.01)
        assert line.request.ready() and line.request.value.dropped


def test_large_records_that_end_in_a_small_read_do_not_pile_up(deferred, contexts):
    tls = contexts and TlsServer(*contexts)
    with Line(deferred, clock=ScriptedClock(), tls=tls) as line:
        line.write(*START[:2])
        first = line.heard_s
        if tls:
            whole = tls.packets
            tls.packets = lambda piece: [(raw := b"".join(whole(piece)))[:-1], raw[-1:]]
        unseen = line.connection._decrypts_later  # the last record's size shows only with the next
        line.write(*[chunk(token("b" * 12_000))] * (4 if unseen else 3))
        assert line.heard_s > first
        line.hang_up()
        line.request.get(timeout=20)


def test_a_flood_of_small_reads_does_not_pile_up(deferred):
    with Line(deferred, clock=ScriptedClock()) as line:
        line.write(*START[:2])
        first = line.heard_s
        line.write(*[chunk(token("b"))] * 400)
        assert line.heard_s > first + 0.25
        line.hang_up()
        line.request.get(timeout=20)


WHOLE_TEXT = "abc" + "d" * 100


@contextlib.contextmanager
def tls_line(deferred, tls_contexts, more_tokens=100):
    """In mid-reply, with each piece in a read of its own."""
    with Line(deferred, tls=TlsServer(*tls_contexts, splits=False)) as line:
        line.write(*START, *[chunk(token("d"))] * more_tokens)
        yield line


@pytest.fixture
def never_late(deferred, monkeypatch):
    """What is put off stays so until the test parses, however slowly the test runs."""
    monkeypatch.setattr(deferred, "add_later", lambda work: None)
    monkeypatch.setattr("benchclient.worker.connection._SILENCE_NS", 20_000 * MS)


def end_as_long_as_a_token():
    padding = len(chunk(token("a"))) - len(chunk(b":" + b"x" * 16 + b"\n\n" + DONE) + LAST_CHUNK)
    end = chunk(b":" + b"x" * (16 + padding) + b"\n\n" + DONE) + LAST_CHUNK
    assert len(end) == len(chunk(token("a")))
    return end


@pytest.mark.usefixtures("many_streams", "never_late")
def test_an_end_of_a_size_of_its_own_is_decrypted_at_once(deferred, tls_contexts):
    with tls_line(deferred, tls_contexts) as line:
        line.write(chunk(DONE) + LAST_CHUNK)
        assert line.request.ready() and line.request.value.text == WHOLE_TEXT


@pytest.mark.usefixtures("never_late")
@pytest.mark.parametrize(("streams", "batch"), [(200, 100), (1000, 1)])
def test_few_streams_or_slow_ones_are_decrypted_at_once(
    deferred, tls_contexts, monkeypatch, streams, batch
):
    monkeypatch.setattr(DeferredWork, "put_off", streams)
    with tls_line(deferred, tls_contexts, more_tokens=100 - batch) as line:
        line.connection.parse()
        line.write(*[chunk(token("d"))] * batch)
        line.connection.parse()
        line.write(end_as_long_as_a_token())
        assert line.request.ready() and line.request.value.text == WHOLE_TEXT


@pytest.mark.usefixtures("many_streams", "never_late")
def test_an_end_as_long_as_a_token_waits_only_the_first_time(deferred, tls_contexts):
    with tls_line(deferred, tls_contexts) as line:
        line.write(end_as_long_as_a_token())
        assert not line.request.ready()
        line.connection.parse()
        assert line.request.get(timeout=20).text == WHOLE_TEXT
    with tls_line(deferred, tls_contexts) as line:
        line.write(end_as_long_as_a_token())
        assert line.request.ready() and line.request.value.text == WHOLE_TEXT


@pytest.mark.usefixtures("many_streams", "never_late")
def test_a_size_that_is_seldom_seen_is_decrypted_at_once(deferred, tls_contexts):
    with tls_line(deferred, tls_contexts, more_tokens=0) as line:
        line.write(end_as_long_as_a_token())
        assert line.request.ready() and line.request.value.text == "abc"


@pytest.mark.usefixtures("many_streams", "never_late")
def test_reads_that_are_decrypted_late_keep_their_times(deferred, tls_contexts):
    with tls_line(deferred, tls_contexts) as line:
        for _ in range(3):
            gevent.sleep(0.05)
            line.write(chunk(token("e")))
        line.write(chunk(DONE) + LAST_CHUNK)
        assert min(line.request.get(timeout=20).gaps_ms[-3:]) > 40


@pytest.mark.usefixtures("many_streams")
def test_a_spoilt_record_that_waited_fails_its_request_soon(deferred, tls_contexts):
    with tls_line(deferred, tls_contexts) as line:
        whole = line._tls.packets
        line._tls.packets = lambda piece: [whole(piece)[0][:-16] + bytes(16)]
        line.write(chunk(token("e")))
        record = line.request.get(timeout=2)
    assert (record.error.kind, record.text) == ("tls", WHOLE_TEXT)


def test_work_counts_as_put_off_until_it_is_done():
    deferred, seen = DeferredWork(), []
    for _ in range(3):
        deferred.add_later(lambda: seen.append(deferred.put_off))
    assert deferred.put_off == 3
    with gevent.Timeout(20):
        while len(seen) < 3:
            gevent.sleep(0.05)
    assert seen == [2, 1, 0]


def test_replies_that_ended_first_free_their_slots_first(deferred):
    with Line(deferred) as one, Line(deferred) as other:
        freed = []
        for line in (one, other):
            line.write(*START)
            line.request.rawlink(freed.append)
        for line in (one, other):  # both are read before either is parsed, as in a busy worker
            line._far.sendall(chunk(DONE) + LAST_CHUNK)
            line.connection._read()
        gevent.joinall([one.request, other.request], timeout=20)
    assert freed == [one.request, other.request]
