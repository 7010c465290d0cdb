"""Running one phase: when each job is sent, and when sending stops."""

import itertools
import random
from collections.abc import Callable
from functools import partial
from time import monotonic_ns
from typing import NamedTuple

import gevent
from gevent.event import Event
from gevent.pool import Group, Pool
from gevent.queue import Queue
from msgspec.structs import replace

from benchclient.base.language import Phrase
from benchclient.protocols.script import Script, word_pool
from benchclient.store.record import Record
from benchclient.worker.agent import Play
from benchclient.worker.clock import SECOND, Alarm, Monitor, seconds_until, sleep_until
from benchclient.worker.connection import Dialer, DialFailed
from benchclient.worker.messages import Down, Job, Start
from benchclient.worker.stopwatch import Cancelled, Stopwatch

_DIALS_AT_ONCE = 32  # more would overflow a small listen backlog, and queue in `connect_ms`
_PAUSE_AFTER_REFUSAL = 0.25  # or a dead port would use up the whole data set in a moment
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 8.0
_LONGEST_RETRY_AFTER = 300.0
# With --keep-going, so that few requests are lost before the coordinator knows of an outage.
_FAILURES_IN_A_ROW, _PAUSE_AFTER_FAILURES = 3, 0.5


def open_connections(dialer: Dialer, count: int) -> Phrase | str | None:
    """Stops at the first failure and returns it. The requests will meet it again."""
    dialer.idle = [connection for connection in dialer.idle if not connection.closed]
    wanted = list(range(count - len(dialer.idle)))

    def dial() -> Phrase | str | None:
        try:
            while wanted:
                wanted.pop()
                dialer.put_back(dialer.dial())
        except DialFailed as error:
            wanted.clear()
            return error.words
        return None

    dials = gevent.joinall([gevent.spawn(dial) for _ in range(min(len(wanted), _DIALS_AT_ONCE))])
    return next((one.value for one in dials if one.value), None)


class _Due(NamedTuple):
    at: int
    allowed: int  # later, if it had to wait for a slot


class Sender:
    """One phase's jobs and the greenlets that send them."""

    def __init__(
        self, stopwatch: Stopwatch, monitor: Monitor, emit: Callable[[Record], None]
    ) -> None:
        self._stopwatch, self._monitor, self._emit = stopwatch, monitor, emit
        self._jobs: Queue[tuple[Job, bytes] | None] = Queue()
        self._pool = Pool()
        self._ran_out = Event()  # wakes the slots that are waiting to send
        self._stopped = self._ended = False
        self._trials = Group()
        self._down: list[int] = []  # replicas
        self._stand_ins = itertools.cycle([0])  # the others, in turn
        self._any_up = Event()
        self._any_up.set()
        self._delay_ns = self._failures_in_a_row = 0
        self.next_due_s: float | None = None

    def add(self, job: Job) -> None:
        if isinstance(job.follow_up, Script):
            word_pool(job.follow_up.vocabulary)  # drawn now, before anything is timed
        job.request = job.whole_request(self._stopwatch.setup.vocabulary)
        encoded = self._stopwatch.encode(job)
        if job.trial:
            self._trials.spawn(lambda: self._emit(self._stopwatch.measure(job, encoded, "warmup")))
        else:
            self._jobs.put((job, encoded))

    def avoid(self, down: Down) -> None:
        self._down, self._delay_ns = down.replicas, int(down.delay_s * SECOND)
        replicas = range(len(self._stopwatch.setup.targets))
        if up := [one for one in replicas if one not in down.replicas]:
            self._stand_ins = itertools.cycle(up)
            self._any_up.set()
        else:
            self._any_up.clear()

    def _await_server(self, deadline: int | None) -> bool:
        """False if the phase ended while every replica was down."""
        if self._any_up.is_set():
            return True
        return self._any_up.wait(None if deadline is None else seconds_until(deadline))

    def end(self) -> None:
        self._jobs.put(None)
        self._ended = True
        self._note_if_ran_out()

    def _note_if_ran_out(self) -> None:
        if self._ended and self._jobs.qsize() <= 1:
            self._ran_out.set()

    def stop(self, grace_began: int | None = None) -> None:
        self._stopped = True
        self._pool.kill(Cancelled(grace_began), block=False)

    def run(self, start: Start) -> None:
        if not start.paced:  # an order to start that comes late has kept every slot waiting
            self._monitor.starved_ns += max(monotonic_ns() - start.at_ns, 0) * start.slots
        sleep_until(start.at_ns)
        deadline = None if start.duration is None else start.at_ns + int(start.duration * SECOND)
        if start.paced:
            self._pool = Pool(start.slots + 1)  # the pacer takes a place too
            alarm = Alarm()
            self._pool.spawn(self._pace, start, deadline, alarm).link(lambda _: alarm.close())
        else:
            for delay in start.slot_delays or [0.0] * start.slots:
                self._pool.spawn(self._keep_slot_busy, start, delay, deadline)
        if deadline is not None and not self._pool.join(seconds_until(deadline) + start.grace):
            self.stop(grace_began=deadline if start.grace else None)
        self._pool.join()
        self._trials.kill(Cancelled())

    def _keep_slot_busy(self, start: Start, delay: float, deadline: int | None) -> None:
        if delay:
            self._rest(start.at_ns + int(delay * SECOND), deadline)
        backoff = _FIRST_BACKOFF
        while not self._stopped and (deadline is None or monotonic_ns() < deadline):
            asked = monotonic_ns() if self._jobs.empty() else 0
            work = self._jobs.get()
            if work is None:
                self.end()  # for the next slot
                return
            self._note_if_ran_out()
            now = monotonic_ns()
            if asked:
                self._monitor.starved_ns += now - asked
            if (deadline is not None and now >= deadline) or not self._await_server(deadline):
                return
            record = self._send_job(*work, start, deadline)
            if record is None:
                return
            chat = work[0].follow_up
            pause = chat.pauses[-1] if chat and not isinstance(chat, Script) else 0
            if record.error:
                pause = max(pause, self._pause_after_failure(record, backoff))
            self._failures_in_a_row = self._failures_in_a_row + 1 if record.error else 0
            if start.keep_going and self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                pause = max(pause, _PAUSE_AFTER_FAILURES)
            backoff = min(2 * backoff, _LONGEST_BACKOFF) if record.throttled else _FIRST_BACKOFF
            if pause and not self._stopped:
                self._rest(monotonic_ns() + int(pause * SECOND), deadline)

    def _pause_after_failure(self, record: Record, backoff: float) -> float:
        if record.error and record.error.kind in ("connect", "tls", "client"):
            return _PAUSE_AFTER_REFUSAL
        if not self._stopwatch.setup.backs_off:
            return 0
        if record.retry_after_s:
            return min(record.retry_after_s, _LONGEST_RETRY_AFTER)
        # With some spread, so that slots which were refused together do not return together.
        return backoff * random.uniform(0.5, 1) if record.throttled else 0

    def _rest(self, until: int, deadline: int | None) -> None:
        """Between two jobs, and no longer than there may be another to send."""
        until = min(until, deadline or until)
        if not self._ran_out.wait(seconds_until(until)):
            sleep_until(until)  # the loop's timers can be early

    def _send_job(
        self, job: Job, encoded: bytes, start: Start, deadline: int | None, due: _Due | None = None
    ) -> Record | None:
        """Sends the job's request, and whatever follows each reply. Returns the last record."""
        if isinstance(job.follow_up, Script):
            send = partial(self._send_call, start, deadline, due)
            return Play(job, job.follow_up, self._stopwatch, send, self._emit, deadline).run()
        follow_up = job.follow_up
        turn, shared = 1, 0
        while True:
            job, encoded = self._to_live_replica(job, encoded)
            record = self._measure(job, encoded, start, due)
            if job.follow_up:
                record.turn, record.turns = turn, 1 + len(job.request.turns)
                record.shared_characters = shared
            self._emit(record)
            if not follow_up or not (step := follow_up.after(job.request, record, turn)):
                return record
            pause = follow_up.pauses[turn - 1]
            turn, shared = turn + 1, step.shared_characters
            job = replace(job, seq=job.seq + 1, request=step.request, drop_after=job.drop_after[1:])
            encoded = self._stopwatch.encode(job)
            begins = monotonic_ns() + int(pause * SECOND)
            # A pause that outlasts the run still holds its slot, or new chats would rush in.
            sleep_until(min(begins, deadline or begins))
            if self._stopped or (deadline is not None and begins >= deadline):
                return record
            if not self._any_up.is_set():
                if not self._await_server(deadline):
                    return record
                begins = monotonic_ns()
            due = due and _Due(begins, begins)

    def _to_live_replica(self, job: Job, encoded: bytes) -> tuple[Job, bytes]:
        if job.replica in self._down and self._any_up.is_set():
            job = replace(job, replica=next(self._stand_ins))
            encoded = self._stopwatch.encode(job)
        return job, encoded

    def _send_call(
        self,
        start: Start,
        deadline: int | None,
        arrival: _Due | None,
        job: Job,
        encoded: bytes,
        due_ns: int | None,
    ) -> Record | None:
        """Of a session. Its first call is due at its `arrival`, and the others after a pause."""
        if not self._any_up.is_set():
            if not self._await_server(deadline):
                return None
            due_ns = due_ns and monotonic_ns()
        due = _Due(due_ns, due_ns) if due_ns else arrival
        record = self._measure(*self._to_live_replica(job, encoded), start, due)
        if not start.paced:  # only the lag is kept: due times mark a run at a rate
            record.due_s = None
        return record

    def _measure(self, job: Job, encoded: bytes, start: Start, due: _Due | None) -> Record:
        began = monotonic_ns()
        early = began < start.at_ns + int(start.judged_from * SECOND)
        record = self._stopwatch.measure(job, encoded, "warmup" if early else start.phase)
        if job.more_words:
            record.prompt_characters = len(job.request.text)
        if due:
            record.due_s = (due.at - self._stopwatch.setup.origin_ns) // 1000 / 1e6
            record.slot_wait_ms = (due.allowed - due.at) // 1000 / 1000
            record.send_lag_ms = (began - due.allowed) // 1000 / 1000
        self._monitor.replied(self._stopwatch.setup.origin_ns + int((record.ended_s or 0) * SECOND))
        return record

    def _pace(self, start: Start, deadline: int | None, alarm: Alarm) -> None:
        freed = 0  # when a full pool last let a request go
        while not self._stopped and (work := self._jobs.get()):
            self.next_due_s, due = work[0].due_s, 0
            planned = start.at_ns + int((work[0].due_s or 0) * SECOND)
            while due != planned + self._delay_ns:  # again, if an outage moved the schedule
                due = planned + self._delay_ns
                if self._delay_ns and deadline is not None and due >= deadline:
                    return
                alarm.sleep_until(due)
                if self._pool.full():
                    left = None if deadline is None else seconds_until(deadline)
                    if not self._pool.wait_available(left):
                        return
                    freed = monotonic_ns()
                if not self._await_server(deadline):
                    return
            self.next_due_s = None
            if work[0].freed_s:
                freed = self._stopwatch.setup.origin_ns + int(work[0].freed_s * SECOND)
            self._pool.spawn(self._send_job, *work, start, deadline, _Due(due, max(due, freed)))
