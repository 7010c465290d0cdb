"""The one place where a request is sent and timed, and becomes a record."""

import ssl
from functools import partial
from time import monotonic_ns
from typing import Any

import gevent
from gevent.hub import Waiter

from benchclient.base.language import Phrase, phrase
from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Generation
from benchclient.protocols.exchange import Exchange
from benchclient.protocols.framers import words_of
from benchclient.protocols.grpc import GrpcExchange
from benchclient.protocols.http import request_bytes, request_head
from benchclient.store.record import Phase, Record
from benchclient.worker.clock import SECOND, seconds_until
from benchclient.worker.connection import Connection, Dialer, DialFailed
from benchclient.worker.deferred import DeferredWork
from benchclient.worker.messages import Job, Pulse, Setup
from benchclient.worker.recording import to_record

# After the end marker or an error, for the body's end, to keep the connection. It is longer than
# parsing is put off, so such a reply ends no later for that.
_LINGER_NS = SECOND // 4
_LATE_NS = 4_000_000  # a shorter stall cannot be told from the timers' own imprecision


class Cancelled(gevent.GreenletExit):
    """Thrown into a request's greenlet to end it."""

    def __init__(self, grace_began: int | None = None) -> None:
        self.grace_began = grace_began


class _Unsendable(bytes):
    """Stands in for a request that could not be built, and holds the reason."""

    reason: Phrase | str


class Stopwatch:
    def __init__(self, setup: Setup, dialers: list[Dialer], deferred: DeferredWork) -> None:
        self.setup, self._dialers, self.deferred = setup, dialers, deferred
        self._protocol = PROTOCOLS[setup.protocol]
        self._heads = [request_head(target.path, target.headers) for target in setup.targets]
        self._grpc = self._protocol.transport == "grpc"
        if self._grpc:  # these need the extra
            from benchclient.protocols.http2 import call_headers
            from benchclient.worker.grpc import GrpcConnection

            for dialer, target in zip(dialers, setup.targets, strict=True):
                headers = call_headers(target.path, target.headers, bool(target.tls))
                dialer.use_http2(partial(GrpcConnection, headers))
        self._cumulative = [False] * len(dialers)  # how each replica's latest reply came
        self.last_burst = 1  # token events in the latest read that was on time
        self._open: list[dict[int, _Attempt]] = [{} for _ in dialers]  # by replica, oldest first
        self._heard = [0] * len(dialers)  # the latest output of the requests that have ended

    def _generation(self, job: Job) -> Generation:
        return self.setup.by_class.get(job.class_name, self.setup.generation)

    def encode(self, job: Job) -> bytes:
        try:
            body = self._protocol.encode(self._generation(job), job.request)
        except ValueError as error:  # one row must not take the run with it
            unsendable = _Unsendable()
            unsendable.reason = words_of(error)
            return unsendable
        head = self._heads[job.replica]
        if job.header:
            head = head.replace(b"\r\n", f"\r\n{job.header}\r\n".encode(), 1)
        return body if self._grpc else request_bytes(head, body)

    def measure(self, job: Job, encoded: bytes, phase: Phase) -> Record:
        attempt, retried, dialer = self._attempt(job), False, self._dialers[job.replica]
        try:
            if isinstance(encoded, _Unsendable):
                attempt.exchange.cut_off("client", encoded.reason)
            else:
                attempt.send(dialer.take(), encoded)
            if attempt.found_stale_connection:
                attempt, retried = self._attempt(job), True
                attempt.send(dialer.dial(), encoded)
        except DialFailed as error:
            attempt.exchange.cut_off(error.kind, error.words)
        except Cancelled as cancelled:
            attempt.cancel(cancelled.grace_began)
        del self._open[job.replica][id(job)]
        self._heard[job.replica] = max(self._heard[job.replica], attempt.exchange.reply.last_output)
        record = to_record(job, phase, attempt.exchange, attempt.sent, self.setup.origin_ns)
        record.worker, record.replica, record.retried = self.setup.worker, job.replica, retried
        record.merged_events, record.dropped = attempt.merged_events, attempt.dropped
        self._cumulative[job.replica] = attempt.exchange.reply.is_cumulative
        if connection := attempt.connection:
            record.connect_ms = connection.connect_ms
            if phase == "measure":  # until then it stays, or warm-up would take every sample
                connection.connect_ms = None
            connection.release(attempt.exchange.reusable)
            dialer.put_back(connection)
        return record

    def _attempt(self, job: Job) -> "_Attempt":
        kind = GrpcExchange if self._grpc else Exchange
        cumulative = self._cumulative[job.replica]
        exchange = kind(self._protocol, self._generation(job), job.request, cumulative)
        dialer, drop_after = self._dialers[job.replica], job.drop_after and job.drop_after[0]
        if drop_after:
            attempt: _Attempt = _Dropping(exchange, self, dialer, drop_after)
        else:
            attempt = _Attempt(exchange, self, dialer)
        self._open[job.replica][id(job)] = attempt
        return attempt

    def pulse(self, next_due_s: float | None) -> Pulse:
        def seconds(stamp: int) -> float:
            return (stamp - self.setup.origin_ns) / SECOND

        heard = [
            max([ended, *(one.exchange.reply.last_output for one in attempts.values())])
            for ended, attempts in zip(self._heard, self._open, strict=True)
        ]
        oldest = [next((seconds(one.sent) for one in own.values()), None) for own in self._open]
        return Pulse(seconds(monotonic_ns()), list(map(seconds, heard)), oldest, next_due_s)


class _Attempt:
    """One attempt. Its callbacks run in the event loop, while its greenlet sleeps."""

    dropped = False

    def __init__(self, exchange: Exchange, stopwatch: Stopwatch, dialer: Dialer) -> None:
        self.exchange, self._stopwatch, self._dialer = exchange, stopwatch, dialer
        self._stamps = exchange.reply.stamps
        self._waiter: Any = None
        self._timer: Any = None
        self._events_can_wait = not isinstance(exchange, GrpcExchange)  # no bytes show its end
        self._usual_burst = 0
        self._late_bursts: list[int] = []
        self.connection: Connection | None = None
        self.sent = monotonic_ns()
        self.found_stale_connection = False

    @property
    def merged_events(self) -> int:
        """Judged at the end, since a later read may show that the server sends in bursts."""
        if not self._late_bursts:
            return 0
        usual = self._usual_burst or self._stopwatch.last_burst
        return sum(burst - usual for burst in self._late_bursts if burst > usual)

    def send(self, connection: Connection, encoded: bytes) -> None:
        self.connection, self._waiter = connection, Waiter()
        self.sent = connection.send(encoded, self)
        self._wake_at(self._deadline()[0])
        try:
            self._waiter.get()
        finally:
            self._timer.close()

    def on_data(self, data: bytes, stamp: int, unwatched_ns: int) -> None:
        exchange, before = self.exchange, len(self._stamps)
        try:
            exchange.feed(data, stamp)
        except Exception as error:
            self._give_up(error)
        burst = len(self._stamps) - before
        if burst > self._usual_burst:
            if unwatched_ns > _LATE_NS:
                self._late_bursts.append(burst)
            else:  # read on time, so the server itself sends that many at once
                self._usual_burst = self._stopwatch.last_burst = burst
                if self.connection and self._events_can_wait:
                    self.connection.on_batch = self._on_batch
        self._after_parsing()

    def _on_batch(self, reads: list[bytes], stamps: list[int]) -> int:
        """A read of one event is never more than the usual burst, so it need not be judged."""
        try:
            taken = self.exchange.feed_lone_events(reads, stamps)
        except Exception as error:
            self._give_up(error)
            taken = len(reads)
        self._after_parsing()
        return taken

    def _give_up(self, error: Exception) -> None:
        """One odd reply must not take the other streams with it."""
        words = phrase("benchclient could not read the reply: {error}", error=repr(error))
        self.exchange.conclude(("client", words))

    def _after_parsing(self) -> None:
        if self.exchange.over:
            self._finish()
        elif self.exchange.reply.settled:
            self._wake_at(self._deadline()[0])

    def on_close(self, error: OSError | None) -> None:
        exchange, connection = self.exchange, self.connection
        if exchange.over or connection is None:
            return
        if isinstance(error, ssl.SSLError):
            exchange.cut_off("tls", self._dialer.describe(error))
        else:
            self.found_stale_connection = not exchange.started and connection.was_stale(self.sent)
            exchange.closed(_reason(error) if error else None)
        self._finish()

    def cancel(self, grace_began: int | None) -> None:
        if self.connection:
            self.connection.catch_up()
        if grace_began is not None and self._last_output() <= grace_began:
            self.exchange.cut_off("timeout", phrase("no output during the whole of --grace"))
        else:
            self.exchange.cancel()

    def _finish(self) -> None:
        if self.connection:
            self.connection.stop_listening()
        self._timer.stop()
        self._stopwatch.deferred.add_first(partial(self._waiter.switch, None))

    def _last_output(self) -> int:
        return self.exchange.reply.last_output or self.sent

    def _deadline(self) -> tuple[int, str]:
        setup, reply = self._stopwatch.setup, self.exchange.reply
        if reply.settled:
            return (reply.last_event or self.sent) + _LINGER_NS, ""
        idle = self._last_output() + int(setup.idle_timeout * SECOND)
        if setup.request_timeout is not None:
            whole = self.sent + int(setup.request_timeout * SECOND)
            if whole < idle:
                return whole, "request"
        return idle, "idle"

    def _wake_at(self, deadline: int) -> None:
        """The timer is not moved at every token: when it fires, it looks at the last one."""
        if self._timer is not None:
            self._timer.close()
        self._timer = gevent.get_hub().loop.timer(seconds_until(deadline))
        self._timer.start(self._on_timer, update=True)

    def _on_timer(self) -> None:
        if self.connection:
            self.connection.catch_up()  # if the worker is late, the silence may be its own
        if self.exchange.over:
            return
        (deadline, limit), setup = self._deadline(), self._stopwatch.setup
        if monotonic_ns() < deadline:
            self._wake_at(deadline)
            return
        if limit == "request":
            message = phrase(
                "not finished after {seconds:g} s (--request-timeout)",
                seconds=setup.request_timeout,
            )
        else:
            message = phrase(
                "no output for {seconds:g} s (--idle-timeout)", seconds=setup.idle_timeout
            )
        self.exchange.cut_off("timeout", message)
        self._finish()


class _Dropping(_Attempt):
    """Hangs up in mid-reply. It is a class apart, so that the other requests pay nothing for it."""

    def __init__(
        self, exchange: Exchange, stopwatch: Stopwatch, dialer: Dialer, after: int
    ) -> None:
        super().__init__(exchange, stopwatch, dialer)
        self._after, self._events_can_wait = after, False

    @property
    def _is_due(self) -> bool:
        exchange, reply = self.exchange, self.exchange.reply
        has_ended = exchange.over or reply.settled or reply.has_end_marker
        return len(self._stamps) >= self._after and not has_ended

    def on_data(self, data: bytes, stamp: int, unwatched_ns: int) -> None:
        super().on_data(data, stamp, unwatched_ns)
        if self._is_due:  # not at once: the reply's end may be among the reads still to parse
            self._wake_at(0)

    def _on_timer(self) -> None:
        super()._on_timer()
        if self._is_due:
            self.exchange.cancel()  # with its body unfinished, the connection will be closed
            self.dropped = True
            self._finish()


def _reason(error: OSError) -> Phrase | str:
    return error.strerror.lower() if error.strerror else phrase("connection error")
