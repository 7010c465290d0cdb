"""One phase of a run: dealing jobs to the workers, and accounting for every one that was sent."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from benchclient.base.limits import MIB
from benchclient.protocols.script import Script
from benchclient.runner.arrivals import Users
from benchclient.runner.losses import lost_record
from benchclient.runner.workers import Worker, Workers
from benchclient.store.record import Phase, Record, WorkerHealth
from benchclient.worker import messages
from benchclient.worker.messages import Job

# Each worker holds some jobs in hand, so that a slot never waits for this process.
_IN_HAND, _IN_ALL_HANDS = 512, 16_384
_IN_HAND_BYTES = 16 * MIB
_WAVE_BYTES = 192 * MIB  # over all workers, for one job a slot: replies may all end at once
_WORTH_WRITING = MIB // 4  # at once, so that a long prompt does not wait until all are made
_LOOKAHEAD = 1.0  # seconds of an open loop's schedule
_BATCH = 0.005  # waking for every record would take the core from a worker that shares it
_LARGEST_BATCH = 128  # records, so that a backlog is not all decoded before any is written


@dataclass(frozen=True)
class Shape:
    """The load of a phase, over all workers."""

    phase: Phase
    slots: int  # the most requests in flight
    connections: int  # opened beforehand
    requests: int | None = None
    paced: bool = False
    ramp_up: float = 0
    duration: float | None = None
    grace: float = 0
    users: Users | None = None
    keep_going: bool = False


@dataclass
class _Lane:
    worker: Worker
    slots: int
    open: dict[int, Job] = field(default_factory=dict)  # dealt and not ended, oldest first
    turns_done: dict[int, int] = field(default_factory=dict)  # of the open conversations
    health: WorkerHealth | None = None
    pulse: messages.Pulse | None = None
    trials: dict[str, Job] = field(default_factory=dict)  # open, by their item
    ready: bool = False
    done: bool = False

    @property
    def fullness(self) -> float:
        return len(self.open) / self.slots

    def job_of(self, record: Record) -> Job:
        if record.phase == "warmup" and record.item in self.trials:
            return self.trials.pop(record.item)
        if record.ends_job:
            self.turns_done.pop(record.job_seq, None)
            return self.open.pop(record.job_seq)
        self.turns_done[record.job_seq] = self.turns_done.get(record.job_seq, 0) + 1
        return self.open[record.job_seq]


def _share(total: int, number: int, workers: int) -> int:
    return len(range(number, total, workers))


class Dispatcher:
    def __init__(
        self, workers: Workers, shape: Shape, jobs: Iterator[Job | None], replicas: int
    ) -> None:
        """`jobs` may yield None while it has nothing to send yet."""
        self._workers, self.shape, self._jobs = workers, shape, jobs
        # In an open loop any worker may need every slot, so the cap is kept here.
        self._keeps_cap = shape.paced and len(workers.all) > 1
        self._freed_s = 0.0
        self._lanes = [
            _Lane(worker, self._slots_of(worker)) for worker in workers.all[: shape.slots]
        ]
        self._usual_in_hand = min(_IN_HAND, _IN_ALL_HANDS // len(self._lanes))
        self._open = 0  # jobs, over all lanes
        self._rotation = Rotation(replicas)
        self._next: Job | None = None
        self._exhausted = False
        self._only_sessions = True  # so far
        self.dealt = self._dealt_bytes = 0
        self.dead: list[Worker] = []  # before their work was done
        self.unconfirmed = 0  # jobs that a dead worker held, and may or may not have sent
        self._ended_dealing = False
        self._stopped_at: float | None = None
        self.began_ns: int | None = None
        self._replicas = replicas
        self._held_at: float | None = None  # since when no replica has been up
        self._delay_s = 0.0

    def _slots_of(self, worker: Worker) -> int:
        if self._keeps_cap:
            return min(self.shape.slots, self._workers.connection_limit)
        return _share(self.shape.slots, worker.number, len(self._workers.all))

    @property
    def _at_cap(self) -> bool:
        """Jobs go in order, so one that is dealt below the cap is sure to find a slot when due."""
        return self._keeps_cap and self._open >= self.shape.slots

    @property
    def health(self) -> list[WorkerHealth]:
        return [lane.health for lane in self._lanes if lane.health]

    @property
    def oldest_open(self) -> int:
        """The lowest `seq` that has not ended."""
        return min((next(iter(lane.open)) for lane in self._lanes if lane.open), default=self.dealt)

    @property
    def open_jobs(self) -> Iterator[Job]:
        """Those that may be in flight: a worker takes its jobs in order."""
        return (job for lane in self._lanes for job in islice(lane.open.values(), lane.slots))

    @property
    def pulses(self) -> list[messages.Pulse]:
        """The latest of each worker that is still sending."""
        return [lane.pulse for lane in self._lanes if lane.pulse and not lane.done]

    @property
    def delay_s(self) -> float:
        """How far outages have put the schedule back."""
        if self._held_at is None:
            return self._delay_s
        now = min(self._elapsed(), self.shape.duration or math.inf)
        # Against a server that hung, requests were overdue before the outage was known.
        dues = [one.next_due_s for one in self.pulses] + [self._next.due_s if self._next else None]
        overdue = [now - due for due in dues if due is not None]
        return max([self._delay_s + max(now - self._held_at, 0), *overdue])

    def avoid(self, down: list[int]) -> None:
        """While all are down the schedule stands still, so no flood follows."""
        self._delay_s = self.delay_s
        self._held_at = self._elapsed() if len(down) == self._replicas else None
        for lane in self._lanes:
            lane.worker.send(messages.Down(down, self._delay_s))

    def send_trial(self, job: Job) -> None:
        lanes = [lane for lane in self._lanes if not lane.done]
        lanes[0].trials[job.request.id] = job
        lanes[0].worker.send(job)

    def stop(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
            for lane in self._lanes:
                lane.worker.send(messages.Stop())
            self._workers.flush()  # the next poll may be a backlog of records away

    @property
    def stopped(self) -> bool:
        return self._stopped_at is not None

    def run(self) -> Iterator[list[tuple[Record, Job]]]:
        """Yields what has ended, many times a second and also if nothing has."""
        for lane in self._lanes:
            lane.worker.send(messages.Prepare())
            lane.worker.heard_at = time.monotonic()
        self._deal()
        for lane in self._lanes:
            count = _share(self.shape.connections, lane.worker.number, len(self._lanes))
            lane.worker.send(messages.Connect(count))
        while not all(lane.done for lane in self._lanes):
            yield from self._collect()
            if self.began_ns is not None:
                self._deal()
                self._workers.flush()
                if not self._at_cap and not self._workers.backed_up:
                    time.sleep(_BATCH)
            elif self.stopped:
                return
            elif all(lane.ready for lane in self._lanes):
                self._start()

    def _start(self) -> None:
        shape, self.began_ns = self.shape, time.monotonic_ns() + self._workers.lead_ns
        for lane in self._lanes:
            start = messages.Start(
                phase=shape.phase,
                at_ns=self.began_ns + lane.worker.clock_offset_ns,
                slots=lane.slots,
                paced=shape.paced,
                slot_delays=self._slot_delays(lane),
                judged_from=shape.users.judged_from if shape.users else 0,
                duration=shape.duration,
                grace=shape.grace,
                keep_going=shape.keep_going,
            )
            lane.worker.send(start)
            lane.worker.heard_at = time.monotonic()

    def _slot_delays(self, lane: _Lane) -> list[float]:
        shape = self.shape
        slots = range(lane.worker.number, shape.slots, len(self._lanes))
        if shape.users:
            return [shape.users.starts[n] for n in slots]
        ramped = shape.ramp_up and not shape.paced
        return [shape.ramp_up * n / shape.slots for n in slots] if ramped else []

    def _elapsed(self) -> float:
        return 0 if self.began_ns is None else (time.monotonic_ns() - self.began_ns) / 1e9

    def _deal(self) -> None:
        lanes = [lane for lane in self._lanes if not lane.done]
        if not lanes or self._ended_dealing or self.stopped:
            return
        delay, end = self.delay_s, self.shape.duration or math.inf
        horizon = self._elapsed() - delay + _LOOKAHEAD
        self._next = self._next or self._take()
        put_off = delay and self._elapsed() >= end
        if put_off or (self._at_cap and self._elapsed() >= end):
            self._next, self._exhausted = None, True
        emptiest = [(lane.fullness, lane.worker.number) for lane in lanes]
        heapq.heapify(emptiest)
        while self._next and (self._next.due_s or 0) <= horizon:
            if self._at_cap:
                return
            lane = self._lanes[emptiest[0][1]]
            if len(lane.open) >= lane.slots and len(lane.open) >= lane.slots + self._in_hand(lane):
                return
            job = self._next
            job.freed_s = self._freed_s
            self._only_sessions &= isinstance(job.follow_up, Script)
            if not job.pinned:
                job.replica = self._rotation.next_for(lane.worker.number)
            lane.open[job.seq] = job
            self._open += 1
            heapq.heapreplace(emptiest, (lane.fullness, lane.worker.number))
            self.dealt += job.requests
            self._dealt_bytes += lane.worker.send(_without_identity(job))
            if len(lane.worker.process.unsent) > _WORTH_WRITING:
                lane.worker.process.flush()
            self._next = self._take()
        if self._exhausted:
            self._ended_dealing = True
            for lane in lanes:
                lane.worker.send(messages.End())

    def _take(self) -> Job | None:
        for job in self._jobs:
            return job
        self._exhausted = True
        return None

    def _in_hand(self, lane: _Lane) -> int:
        if self._only_sessions and not self.shape.paced:
            # Sessions are long, so one that waits on this worker is missed on an idle one. In a
            # mix, so few in hand would let the short requests run out.
            return lane.slots // 4 + 1 if len(self._lanes) > 1 else lane.slots
        wanted, shape = max(self._usual_in_hand, lane.slots), self.shape
        if shape.requests and len(self._lanes) > 1 and not shape.paced:
            # Near the end, one worker must not sit on jobs while another runs dry.
            left = (shape.requests - self.dealt) // (2 * len(self._lanes))
            wanted = min(wanted, max(left, lane.slots))
        size = self._dealt_bytes / self.dealt
        wave = 0 if shape.paced else min(lane.slots, _WAVE_BYTES // len(self._lanes) / size)
        return max(int(min(wanted, max(_IN_HAND_BYTES / size, wave))), 2)

    def _collect(self) -> Iterator[list[tuple[Record, Job]]]:
        ended: list[tuple[Record, Job]] = []
        polled_at = time.monotonic()
        for worker, report in self._workers.poll(0.05):
            lane = self._lanes[worker.number]
            match report:
                case messages.Records():
                    for record in report.received():
                        was_at_cap, before = self._at_cap, len(lane.open)
                        ended.append((record, lane.job_of(record)))
                        self._open -= before - len(lane.open)
                        if was_at_cap and record.ends_job:
                            self._freed_s = record.ended_s or 0
                case messages.Health():
                    lane.health = report.health
                case messages.Pulse():
                    lane.pulse = report
                case messages.Ready():
                    lane.ready = True
                case messages.Done():
                    lane.done = True
            if len(ended) >= _LARGEST_BATCH:
                yield ended
                ended = []
        for lane in self._lanes:
            if lane.done:
                continue
            patience = self._workers.stop_patience
            if self._stopped_at is not None and polled_at > self._stopped_at + patience:
                lane.worker.end_if_silent(polled_at, patience)
            elif self.began_ns is not None:  # until then it has nothing to say
                lane.worker.end_if_silent(polled_at)
            if lane.worker.death:
                lane.done = True
                self._workers.note_death(lane.worker)
                self.dead.append(lane.worker)
                ended += self._lost_with(lane)
                self.stop()  # what is left would not be the load that was asked for
        yield ended

    def _lost_with(self, lane: _Lane) -> list[tuple[Record, Job]]:
        """A worker takes its jobs in order, so the oldest open ones were those in flight."""
        if self.began_ns is None:
            return []
        alive = lane.worker.process.alive_at - self.began_ns / 1e9 - self.delay_s
        now = self._elapsed() - self.delay_s
        slots = sum(delay <= alive for delay in self._slot_delays(lane) or [0.0] * lane.slots)
        # A conversation that the run's end cut short stays open, with nothing left to send.
        turns, phase = lane.turns_done, self.shape.phase
        jobs = (job for job in lane.open.values() if turns.get(job.seq, 0) < job.requests)
        held = [job for job in jobs if (job.due_s or 0) <= now]
        flying = [job for job in held[:slots] if (job.due_s or 0) <= alive]
        self.unconfirmed += len(held) - len(flying)
        return [
            (lost_record(job, turns.get(job.seq, 0), phase, lane.worker), job) for job in flying
        ]


def _without_identity(job: Job) -> Job:
    """It can be as long as the prompt, and only the coordinator reads it."""
    return (
        replace(job, request=replace(job.request, identity=None)) if job.request.identity else job
    )


class Rotation:
    """Each round gives every replica one job.

    Within a round, a worker's job goes where that worker has sent least. In a fixed order two
    workers would each keep to one of two replicas, and a slow machine would look like a slow
    replica.
    """

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._round: list[int] = []
        self._sent: Counter[tuple[int, int]] = Counter()

    def next_for(self, worker: int) -> int:
        if self._replicas == 1:
            return 0
        self._round = self._round or list(range(self._replicas))
        replica = min(self._round, key=lambda one: self._sent[worker, one])
        self._round.remove(replica)
        self._sent[worker, replica] += 1
        return replica
