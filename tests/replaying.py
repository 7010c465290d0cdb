"""A response's bytes, replayed into a record with exact stamps and no sockets."""

from support import HEAD, LAST_CHUNK, chunk

from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Generation
from benchclient.protocols.exchange import Exchange
from benchclient.protocols.request import Request, Text
from benchclient.worker.messages import Job
from benchclient.worker.recording import to_record


def replay(reads, protocol="openai-chat", prompt="Hi", **generation):
    """The record of a response whose bytes arrive as (milliseconds, bytes), and then close."""
    content = Text(prompt) if isinstance(prompt, str) else prompt
    job = Job(0, Request("item#0", content, max_tokens=16))
    exchange = Exchange(PROTOCOLS[protocol], Generation(model="m", **generation), job.request)
    for ms, data in reads:
        if not exchange.over:
            exchange.feed(data, int(ms * 1e6))
    if not exchange.over:
        exchange.closed()
    return to_record(job, "measure", exchange, 0, 0)


def stream(*steps, **options):
    """As `replay`, for the pieces of a chunked body that ends cleanly. A piece may lack a time."""
    reads, ms = [(1, HEAD)], 1
    for step in steps:
        ms, data = step if isinstance(step, tuple) else (ms, step)
        reads.append((ms, chunk(data)))
    return replay([*reads, (ms, LAST_CHUNK)], **options)
