"""From a finished exchange to its record."""

import re
from email.utils import mktime_tz, parsedate_tz
from itertools import pairwise
from time import monotonic_ns, time

from benchclient.base.text import one_line
from benchclient.protocols.base import OwnFigures, whole_characters
from benchclient.protocols.embeddings import sample_of
from benchclient.protocols.exchange import Exchange
from benchclient.protocols.reply import Reply
from benchclient.protocols.tool_calls import assemble
from benchclient.store.record import Failure, Phase, Record, TokenChoice, ToolCall, blank
from benchclient.worker.messages import Job

_SEVERAL_TOKENS = 1.2  # an event, on average


def to_record(job: Job, phase: Phase, exchange: Exchange, sent: int, origin: int) -> Record:
    reply, failure = exchange.reply, exchange.failure
    record = blank(job.seq, job.request.id, phase, Failure.of(*failure) if failure else None)
    if failure:
        record.retry_after_s = _wait_in(exchange.http.header(b"retry-after"))
        record.throttled = exchange.throttled
    if exchange.cancelled:
        record.status = "cancelled"
    ok = record.status == "ok"
    ended = (reply.last_event if ok else None) or monotonic_ns()
    record.sent_s = (sent - origin) // 1000 / 1e6
    record.ended_s = (ended - origin) // 1000 / 1e6
    record.text, record.finish_reason = reply.text, reply.finish_reason
    record.reasoning, record.streamed = reply.reasoning or None, exchange.streamed
    record.tool_call, record.choices = reply.tool_call, reply.choices
    if reply.tool_pieces:
        calls = assemble(reply.tool_pieces)
        record.tool_calls = [ToolCall(one.id, one.name, one.arguments) for one in calls]
    if reply.model and exchange.asked_model and reply.model != exchange.asked_model:
        record.served_model = whole_characters(one_line(reply.model))
    if ok:
        record.e2e_ms = _ms(ended - sent)
        record.empty = not (record.text or record.reasoning or reply.generated)
        if reply.logprobs:
            record.logprobs = [TokenChoice(*place) for place in reply.logprobs]
        if reply.vectors and phase == "measure":
            record.vectors = sample_of(reply.vectors, job.seq)
    if job.request.token_ids:
        record.token_ids = reply.token_ids.tolist()
    _add_counts(record, exchange)
    if exchange.streamed:
        _add_token_times(record, reply, sent)
    if server := reply.server:
        record.server_prefill_ms, record.server_decode_ms = server.prefill_ms, server.decode_ms
        record.server_queue_us, record.server_batch_sizes = server.queue_us, server.batch_sizes
    elif reply.own_figures and reply.choices == 1:
        _add_own_figures(record, reply.own_figures)
    return record


def _add_own_figures(record: Record, own: OwnFigures) -> None:
    if own.queue_ms is not None and own.prefill_ms is not None:
        record.server_queue_us = [round(own.queue_ms * 1000)]
        record.server_prefill_ms = round(own.queue_ms + own.prefill_ms, 3)
        record.server_decode_total_ms = own.decode_ms
    else:
        record.server_prefill_only_ms = own.prefill_ms
    if own.drafts:
        record.draft_tokens, record.accepted_tokens, record.draft_steps = own.drafts


def _wait_in(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        date = parsedate_tz(retry_after)
        return round(max(mktime_tz(date) - time(), 0), 3) if date else None
    except (ValueError, OverflowError, IndexError):
        return None


def _ms(nanoseconds: int) -> float:
    return (nanoseconds + 500) // 1000 / 1000


def _add_counts(record: Record, exchange: Exchange) -> None:
    """Those that the server gave, and that can be true."""
    reply, header = exchange.reply, exchange.http.header(b"x-prompt-tokens")  # TGI's, unstreamed
    in_header = int(header) if header and re.fullmatch("[0-9]{1,9}", header) else None
    record.input_tokens, record.cached_tokens = reply.input_tokens or in_header, reply.cached_tokens
    record.input_source = None if record.input_tokens is None else "server"
    if (count := reply.server_count) is None:
        return
    size = len(f"{record.reasoning or ''}{record.text}".encode())
    if reply.contradicts(count, size, exchange.limit):
        record.disputed_tokens = count
    else:
        record.output_tokens, record.output_source = count, "server"
        record.reasoning_tokens = min(reply.reasoning_tokens or 0, count) or None


def _add_token_times(record: Record, reply: Reply, sent: int) -> None:
    stamps, ok = reply.token_stamps(record.output_tokens), record.status == "ok"
    if record.output_tokens is None and (ok or stamps):
        record.output_tokens, record.output_source = len(stamps), "events"
    if not stamps:
        if ok and reply.finished is not None:
            record.ttft_ms = _ms(reply.finished - sent)
        return
    record.ttft_ms = _ms(stamps[0] - sent)
    record.gaps_ms = [(after - before + 500) // 1000 / 1000 for before, after in pairwise(stamps)]
    if ok and not reply.starts_with_finish:
        record.finish_ms = _ms(max(reply.finished or 0, stamps[-1]) - sent)
    if (answered := reply.first_answer(record.text or "", bool(record.reasoning))) is not None:
        record.first_answer_ms = _ms(answered - sent)
    if record.output_source == "server" and (sizes := reply.event_tokens):
        record.running_count = True
        record.event_tokens = [] if set(sizes) == {1} else sizes
    elif record.output_source == "events" or (
        (record.output_tokens or 0) > _SEVERAL_TOKENS * len(stamps)
    ):
        record.first_characters = reply.first_characters
