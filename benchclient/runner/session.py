"""The phases of a run: calibration, warm-up, then the load, with every record put on disk."""

import threading
import time
import typing
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from benchclient.analysis.summary import early_problems
from benchclient.base import limits
from benchclient.base.language import Phrase, phrase, tr
from benchclient.options.classes import naming_class
from benchclient.protocols.request import Request
from benchclient.reports.result import Run
from benchclient.runner.annotate import Annotators
from benchclient.runner.dispatch import Dispatcher, Shape
from benchclient.runner.display import Display, Progress
from benchclient.runner.losses import losses
from benchclient.runner.outages import Watcher, is_an_answer
from benchclient.runner.plan import Plan
from benchclient.runner.preparation import Preparation, in_words, one_token_jobs, remedy_for
from benchclient.runner.recovery import checking_recovery
from benchclient.runner.refresh import Refresher
from benchclient.runner.sampler import Sampler, note_problems, start_all, stop_all
from benchclient.runner.watch import CutOffWatch
from benchclient.runner.workers import Workers
from benchclient.store.folder import RunWriter
from benchclient.store.manifest import Manifest, Notice, in_class, warning
from benchclient.store.metrics import KINDS
from benchclient.store.record import CUT_OFF, Failure, Record, invalid_words
from benchclient.worker.messages import Job
from benchclient.workloads.prefixes import warmup_request

_CHECKPOINT = 1.0
_NUDGE_SECONDS = 10.0
_EARLY_CHECKS = (4, 32)  # after so many successes of a phase

_STREAK_SECONDS = 5.0
_STREAK_REQUESTS = 20


class JobSource(typing.Protocol):
    """Supplies the measured jobs in place of the plan, and chooses them by how earlier ones ended.

    It also decides for itself when the server is gone.
    """

    def begin(self, manifest: Manifest) -> None: ...

    def jobs(self) -> Iterator[Job | None]:
        """None while there is nothing to send yet."""

    def ended(self, record: Record) -> None: ...

    def close(self, folder: Path, manifest: Manifest) -> None:
        """Sending is over, and the report is yet to be made."""

    def amend(self, run: Run) -> Run:
        """Adds its own outcome to the run's summary and report."""


@dataclass
class Session:
    plan: Plan
    workers: Workers
    writer: RunWriter
    annotator: Annotators
    samplers: list[Sampler]
    display: Display
    stop_requested: threading.Event
    origin_ns: int
    source: JobSource | None = None
    _told: set[str] = field(default_factory=set)  # the codes of the problems shown so far

    def run(self) -> None:
        """Leaves the outcome in the manifest."""
        manifest = self.writer.manifest
        preparations = {name: self._preparation(name) for name in self.plan.parts}
        # Those that prime the cache come last, so that no warm-up pushes their prompts out.
        for name in sorted(preparations, key=lambda name: self.plan.parts[name].cache == "warm"):
            with naming_class(name):
                for notice in preparations[name].before():
                    self._warn(in_class(name, notice))
        if self._may_go_on:
            stop = self.stop_requested
            with checking_recovery(self.samplers, self.writer, self.display, stop, self._nudge):
                trouble = self._measure()
            # In a mix, the other classes' replies already show whether plain generation works.
            for notice in (
                preparations[""].control(trouble) if trouble and "" in preparations else ()
            ):
                self._warn(notice)
        if self.source:
            self.source.close(self.writer.folder, manifest)
        if manifest.status == "running":
            manifest.status = "interrupted" if self.stop_requested.is_set() else "complete"

    def _preparation(self, name: str) -> Preparation:
        def send(jobs: Iterator[Job], count: int) -> Iterator[Record]:
            return self._unmeasured((structs.replace(job, class_name=name) for job in jobs), count)

        manifest = self.writer.manifest
        return Preparation(
            self.plan.parts[name], manifest.of_class(name) if name else manifest, send
        )

    @property
    def _may_go_on(self) -> bool:
        return self.writer.manifest.status != "crashed" and not self.stop_requested.is_set()

    def _warn(self, notice: Notice) -> None:
        self.writer.manifest.notices.append(notice)
        self.display.warn(notice.message)

    def _tell_early(self, records: list[Record]) -> None:
        """Only shown: the report judges all the records again."""
        for found in early_problems(self.writer.manifest, records):
            if found.code not in self._told:
                self._told.add(found.code)
                self.display.note(tr("Problem so far: {message}", message=found.message))

    def _unmeasured(self, jobs: Iterator[Job], count: int) -> Iterator[Record]:
        if count and self._may_go_on:
            spec, slots = self.plan.spec, min(self.plan.connections, count)
            # A timed run must end on time, even if the server hangs in the warm-up.
            shape = Shape("warmup", slots, slots, count, duration=spec.duration, grace=spec.grace)
            yield from self._records(Dispatcher(self.workers, shape, jobs, len(spec.url)))

    def _nudge(self) -> bool:
        """A server that has leaked all its slots will not answer, so the wait is short."""
        plan, count = self.plan, len(self.plan.spec.url)
        like = warmup_request(plan.item(next(plan.positions())), 0)
        jobs = one_token_jobs([Request(f"nudge#{n}", like.content) for n in range(count)])
        shape = Shape("warmup", count, 0, count, duration=_NUDGE_SECONDS)
        records = self._records(Dispatcher(self.workers, shape, jobs, count))
        return sum(record.status == "ok" for record in records) == count

    def _measure(self) -> Phrase | str | None:
        """If replies were guided and none came out valid, returns what went wrong."""
        plan, spec, source = self.plan, self.plan.spec, self.source
        uncapped = min(limits.CONCURRENCY, self.workers.connection_limit * len(self.workers.all))
        shape = Shape(
            phase="measure",
            slots=min(filter(None, (plan.slots or uncapped, plan.requests))),
            connections=min(plan.connections, uncapped),
            requests=plan.requests,
            paced=plan.rate is not None,
            users=plan.users,
            ramp_up=spec.ramp_up,
            duration=spec.duration,
            grace=spec.grace,
            keep_going=spec.keep_going,
        )
        jobs = source.jobs() if source else plan.measured()
        dispatcher = Dispatcher(self.workers, shape, jobs, len(spec.url))
        trouble: Phrase | str | None = None
        any_valid, arrived, sent = False, 0, 0
        cut_offs = CutOffWatch()
        start_all(self.samplers)
        try:
            for record in self._records(dispatcher):
                if source:
                    source.ended(record)
                if message := cut_offs.add(record):
                    self.display.warn(message)
                sent += 1
                arrived += (record.turn or 1) == 1
                if record.error and record.guided:
                    trouble = trouble or in_words(record.error)
                elif record.invalid and record.invalid != CUT_OFF:
                    trouble = trouble or invalid_words(record.invalid)
                any_valid = any_valid or (record.status == "ok" and not record.invalid)
        finally:
            stop_all(self.samplers, 0 if self.stop_requested.is_set() else 5)
        self._save_samples()
        manifest = self.writer.manifest
        if self._may_go_on and manifest.status == "running" and sent != plan.requests:
            if spec.duration and dispatcher.delay_s:
                left = max(spec.duration - dispatcher.delay_s, 1e-9)
                plan = replace(plan, spec=replace(spec, duration=left))
            manifest.unsent = max(plan.arrivals() - arrived, 0) + manifest.unsent_in_outages
        note_problems(self.samplers, manifest)
        return None if any_valid else trouble

    def _records(self, dispatcher: Dispatcher) -> Iterator[Record]:
        """Runs one phase, and yields each record once it is on disk."""
        manifest, shape = self.writer.manifest, dispatcher.shape
        measuring = shape.phase == "measure"
        title = tr("Measuring") if measuring else tr("Warming up")
        progress = Progress(
            self.display,
            title,
            KINDS[manifest.kind],
            shape.requests,
            shape.duration if measuring else None,
        )
        watcher = (
            Watcher(self.plan, manifest, dispatcher, self.display) if shape.keep_going else None
        )
        streak, saved_at, first = _Streak(shape.keep_going), time.monotonic(), list[Record]()
        with closing(Refresher(self.writer.folder, shape.keep_going)) as refresher:
            for ended in dispatcher.run():
                records = [self.annotator.complete(*pair) for pair in ended]
                self.writer.append(records)
                manifest.records += len(records)
                for record, job in ended:
                    if watcher:
                        watcher.add(record, job)
                    if job.trial:
                        continue
                    progress.add(record)
                    streak.add(record)
                    if record.status == "ok" and len(first) < _EARLY_CHECKS[-1]:
                        first.append(structs.replace(record, gaps_ms=list(record.gaps_ms)))
                        if len(first) in _EARLY_CHECKS:
                            self._tell_early(first)
                    yield record
                if measuring and dispatcher.began_ns is not None:
                    manifest.measure_start_s = (dispatcher.began_ns - self.origin_ns) // 1000 / 1e6
                    manifest.health = dispatcher.health
                if self.stop_requested.is_set():
                    dispatcher.stop()
                elif not dispatcher.stopped:
                    self._stop_if_hopeless(dispatcher, streak, watcher)
                if watcher:
                    progress.show(watcher.down_for, len(watcher.down))
                else:
                    progress.show()
                if time.monotonic() > saved_at + _CHECKPOINT:
                    saved_at = time.monotonic()
                    self._save_samples()
                    self.writer.save_manifest()
                    if measuring and not self.source:
                        self._refresh(refresher)
        self.display.clear()
        if measuring:
            manifest.unconfirmed = dispatcher.unconfirmed
        for notice in losses(dispatcher.dead, manifest.unconfirmed):
            manifest.status = "crashed"
            self._warn(notice)

    def _refresh(self, refresher: Refresher) -> None:
        refresher.tick()
        if refresher.failed and "refresh_failed" not in self._told:
            self._told.add("refresh_failed")
            self.display.warn(
                tr(
                    "report.html could not be refreshed. The run goes on, and `benchclient report "
                    "{folder}` may show why.",
                    folder=self.writer.folder,
                )
            )

    def _stop_if_hopeless(
        self, dispatcher: Dispatcher, streak: "_Streak", watcher: Watcher | None
    ) -> None:
        if watcher:
            watcher.look()
            if reason := watcher.reason_to_give_up():
                dispatcher.stop()
                self._give_up(reason)
                return
        if streak.last and not self.source and streak.is_total(dispatcher.oldest_open):
            dispatcher.stop()
            if dispatcher.shape.phase == "measure":
                down = phrase(
                    "Check that the server is still up. `run --keep-going` waits for it to come "
                    "back."
                )
                self._give_up(
                    warning(
                        "stopped_early",
                        "The run was stopped early: the last {failures:,} requests all failed. "
                        "{remedy}",
                        failures=streak.failures,
                        remedy=remedy_for(streak.last, self.writer.manifest, down),
                    )
                )

    def _give_up(self, reason: Notice) -> None:
        self.writer.manifest.status = "interrupted"
        self._warn(reason)

    def _save_samples(self) -> None:
        self.writer.append_samples([one for sampler in self.samplers for one in sampler.take()])


class _Streak:
    """Of failures, which ends a run. Under `--keep-going` only refusals of the prompts do."""

    def __init__(self, keep_going: bool) -> None:
        self._keep_going = keep_going
        self.failures = 0
        self.last: Failure | None = None
        self._since = 0.0
        self._first_seq = 0

    def add(self, record: Record) -> None:
        # A server that says "too many requests" is alive, and may relent.
        waited_out = self._keep_going and not is_an_answer(record)
        if record.error is None or record.throttled or waited_out:
            self.failures, self.last = 0, None
            return
        if not self.failures:
            self._since, self._first_seq = time.monotonic(), record.seq
        self.failures, self.last = self.failures + 1, record.error

    def is_total(self, oldest_open: int) -> bool:
        """Under overload some requests fail at once while slow ones succeed: wait for those."""
        if self.failures < _STREAK_REQUESTS or time.monotonic() - self._since < _STREAK_SECONDS:
            return False
        return oldest_open >= self._first_seq + self.failures // 2
