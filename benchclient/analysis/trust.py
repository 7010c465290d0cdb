"""Whether the client may have shaped the figures. docs/trust.md has the reasons."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict

from benchclient.analysis.samples import Samples, ordered, ratio, statistic, tidy
from benchclient.base.language import Phrase, phrase
from benchclient.store.manifest import MachineInfo, Manifest, Notice, warning

_CPU_SHARE = 0.9
_SHORTEST_RUN = 0.5  # seconds; the shares of a shorter one say nothing
# Of a request's time, spent in the client after its reply. A busy worker fills its core by
# polling more often, so a high CPU share matters only when this is high too.
_TURNAROUND_SHARE_WHEN_BUSY = 0.05
_TURNAROUND_SHARE, _TURNAROUND_MS = 0.25, 5.0
# A worker that shares its core is busy long before it has used all of it.
_CPU_SHARE_OF_A_SHARED_CORE, _LONG_TURNAROUND_MS = 0.4, 25.0
# The kernel's stamps stay right while the loop is late. Stamps taken after the read do not.
_LOOP_LAG_MS = {"kernel": 100.0, "monotonic": 10.0}
_SEND_LAG_MS = 25.0
_MERGED_SHARE = 0.01  # from here on they reach p99
_MERGED_EVENTS = 10
_BURST_GAP_MS = 0.5  # events that are closer were sent together
_BURST_SHARE = 0.2  # of the events
_STARVED_SHARE = 0.05
_STARVED_SECONDS = 0.1


class Health(msgspec.Struct, kw_only=True):
    """Of some workers. Each reading is the maximum over them."""

    trusted: bool = True
    clock: str | None
    loop_lag_p99_ms: float | None
    send_lag_p99_ms: float | None
    cpu_share: float | None
    merged_share: float | None
    starved_share: float | None
    turnaround_ms: float | None
    workers: int
    doubts: list[str] = []  # codes of warnings


class Machine(Health):
    """These fields come first in the file, as those of `Health` are keyword-only."""

    name: str
    address: str
    requests: int
    ok: int
    failed: int
    ttft_p50_ms: float | None
    lost: bool
    clock_offset_s: float
    clock_error_ms: float
    clock_drift_ms: float


class Client(Health, kw_only=True):
    machines: list[Machine]


class _Workers:
    """Some of a run's workers, what they sent, and what they saw of themselves."""

    def __init__(
        self, numbers: Sequence[int], cores: int, samples: Samples, manifest: Manifest
    ) -> None:
        self.samples, self.manifest, self.cores = samples, manifest, cores
        self.reports = [one for one in manifest.health if one.worker in numbers]
        self.seconds = max((one.seconds for one in self.reports), default=0)
        self.sent = np.isin(samples["worker"], numbers)
        self.merged_events = sum(samples.merged_events[number] for number in numbers)
        self.own_failures = sum(samples.own_failures[number] for number in numbers)
        self.health = self._health(len(numbers))

    def _health(self, workers: int) -> Health:
        reports, samples, sent = self.reports, self.samples, self.sent
        reads = sum(one.reads for one in reports)
        stamped = ratio(sum(one.kernel_stamps for one in reports), reads)
        lags = [one.loop_lag_p99_ms for one in reports if one.loop_lag_p99_ms is not None]
        events = float(samples["gaps"][sent].sum() + sent.sum())
        # A late call in a closed loop of sessions only lengthens a pause, which has its own check.
        due = sent & ~((samples["step"] > 0) & np.isnan(samples["due_s"]))
        return Health(
            clock=None if stamped is None else "kernel" if stamped >= 0.9 else "monotonic",
            loop_lag_p99_ms=max(lags, default=None),
            send_lag_p99_ms=tidy(statistic(ordered(samples["send_lag_ms"][due]), "p99")),
            cpu_share=max((one.cpu_share for one in reports), default=None),
            # Only generated text has tokens to time.
            merged_share=ratio(self.merged_events, events) if samples.kind.generates else None,
            starved_share=max((one.starved_share for one in reports), default=None),
            turnaround_ms=max((one.turnaround_ms for one in reports), default=None),
            workers=workers,
        )

    def judged(self, doubts: list[Notice]) -> dict[str, Any]:
        return asdict(self.health) | {"trusted": not doubts, "doubts": [one.code for one in doubts]}


def summarize_client(samples: Samples, manifest: Manifest) -> tuple[Client, list[Notice]]:
    """Under `--cluster` each machine is judged on its own, and one doubt is enough for the run."""
    workers = _Workers(range(manifest.client.workers), manifest.client.cores, samples, manifest)
    machines = [_machine(info, samples, manifest) for info in manifest.client.machines]
    doubts = list(_by_cause(machines)) or list(_doubts(workers))
    return Client(**workers.judged(doubts), machines=[one for one, _ in machines]), doubts


def _machine(
    info: MachineInfo, samples: Samples, manifest: Manifest
) -> tuple[Machine, list[Notice]]:
    workers = _Workers(info.workers, info.cores, samples, manifest)
    doubts = list(_doubts(workers)) if workers.reports or workers.sent.any() else []
    if info.lost:
        doubts.insert(0, warning("client_lost", "It was lost during the run. Run again."))
    good = workers.sent & samples.ok
    machine = Machine(
        name=info.name,
        address=info.address,
        requests=int(workers.sent.sum()),
        ok=int(good.sum()),
        failed=int((workers.sent & samples.failed).sum()),
        ttft_p50_ms=tidy(statistic(ordered(samples["ttft_ms"][good]), "p50")),
        lost=bool(info.lost),
        clock_offset_s=info.clock_offset_s,
        clock_error_ms=info.clock_error_ms,
        clock_drift_ms=info.clock_drift_ms,
        **workers.judged(doubts),
    )
    return machine, doubts


def _by_cause(machines: list[tuple[Machine, list[Notice]]]) -> Iterator[Notice]:
    """One line for each cause, however many machines share it."""
    causes: dict[str, list[tuple[str, Phrase]]] = {}
    for machine, doubts in machines:
        for doubt in doubts:
            causes.setdefault(doubt.code, []).append((machine.name, doubt.words))
    for code, ((name, cause), *others) in causes.items():
        also = phrase(" Other machines with the same trouble: {count:,}.", count=len(others))
        more = also if others else ""
        yield warning(code, "Machine {name}: {cause}{more}", name=name, cause=cause, more=more)


def _doubts(workers: _Workers) -> Iterator[Notice]:
    if workers.health.workers < workers.cores - 1:
        remedy = phrase("Give more --workers, and keep other work off this machine.")
    else:
        remedy = phrase("Give the client more cores and --workers of its own, or lower the load.")
    for code, cause in _overloads(workers):
        yield warning(code, "{cause} {remedy}", cause=cause, remedy=remedy)
    starved = workers.health.starved_share or 0
    if starved > _STARVED_SHARE and starved * workers.seconds > _STARVED_SECONDS:
        yield Notice.of("client_starved", _starved(starved, bool(workers.manifest.client.machines)))
    if workers.own_failures:
        yield warning(
            "client_failures",
            "Requests that failed in the client, not the server: {count:,}. See the failures, "
            "and run again.",
            count=workers.own_failures,
        )
    if workers.manifest.status == "crashed" and not workers.reports:
        yield warning("client_unknown", "The client's own readings were lost. Run again.")


def _overloads(workers: _Workers) -> Iterator[tuple[str, Phrase]]:
    health, long_enough = workers.health, workers.seconds >= _SHORTEST_RUN
    wait, cpu = health.turnaround_ms or 0, health.cpu_share or 0
    lost = ratio(wait, statistic(workers.samples.ascending("e2e_ms"), "mean")) or 0
    is_busy = cpu > _CPU_SHARE_OF_A_SHARED_CORE and wait > _LONG_TURNAROUND_MS
    allowed = _TURNAROUND_SHARE_WHEN_BUSY if is_busy else _TURNAROUND_SHARE
    if long_enough and cpu > _CPU_SHARE and lost > _TURNAROUND_SHARE_WHEN_BUSY:
        yield "client_cpu", phrase("A worker used {share:.0%} of its core.", share=cpu)
    elif long_enough and lost > allowed and wait > _TURNAROUND_MS:
        cause = phrase("Replies waited {wait:,.0f} ms for a worker, on average.", wait=wait)
        yield "client_turnaround", cause
    if (lag := health.loop_lag_p99_ms or 0) > _LOOP_LAG_MS[health.clock or "kernel"]:
        yield "client_loop_lag", phrase("A worker ran {lag:,.0f} ms late at p99.", lag=lag)
    if (lag := health.send_lag_p99_ms or 0) > _SEND_LAG_MS:
        yield "client_send_lag", phrase("Requests went out {lag:,.0f} ms late at p99.", lag=lag)
    merged = health.merged_share or 0
    many = merged > _MERGED_SHARE and workers.merged_events >= _MERGED_EVENTS
    if long_enough and many and not _server_sends_in_bursts(workers):
        cause = phrase("{share:.1%} of the tokens were read too late to be timed.", share=merged)
        yield "client_merged_reads", cause


def _server_sends_in_bursts(workers: _Workers) -> bool:
    """Then a worker that reads a burst a moment late takes it for events that it merged itself."""
    samples = workers.samples
    gaps = samples.ascending("itl_ms")
    events, together = len(gaps) + int(samples.ok.sum()), int(gaps.searchsorted(_BURST_GAP_MS))
    if not together:
        return False
    read_on_time = together - samples.merged_events.total()
    # No worker's lateness explains a read with more tokens than it was milliseconds late.
    too_many = events / (events - together) > max(workers.health.loop_lag_p99_ms or 0, 2)
    return read_on_time > _BURST_SHARE * events or too_many


def _starved(share: float, on_cluster: bool) -> Phrase:
    if on_cluster:
        return phrase(
            "Workers waited for the coordinator {share:.0%} of the time, so the load was lower "
            "than asked. Keep other Dask tasks off this machine, and give the coordinator a "
            "core of its own.",
            share=share,
        )
    return phrase(
        "Workers waited for prompts {share:.0%} of the time, so the load was lower than "
        "asked. Give the client more cores, or leave out --tokenizer.",
        share=share,
    )
