"""Records as columns of numbers, and their statistics. No text is kept, so memory stays small."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchclient.analysis.counted import Counted
from benchclient.analysis.gaps import Gaps
from benchclient.analysis.replies import Replies, count_text
from benchclient.analysis.tasks import Tasks
from benchclient.base.files import Spool
from benchclient.options.slo import Rule, class_key, parse_rule
from benchclient.store.manifest import Manifest
from benchclient.store.metrics import (
    GENERATION,
    KINDS,
    METRICS,
    PER_REQUEST,
    TASK_TIMES,
    Kind,
    Metric,
)
from benchclient.store.record import Record

Floats = NDArray[np.float64]
Ascending = Floats | Counted

OK, FAILED, CANCELLED, DROPPED = range(4)
_STATUSES = {"ok": OK, "failed": FAILED, "cancelled": CANCELLED}

# Columns that are no metric: fields of the record, and what `_add` works out.
_FIELDS = (
    *("sent_s", "ended_s", "due_s", "send_lag_ms", "slot_wait_ms"),
    *("turn", "turns", "asked_tokens", "max_tokens", "choices", "prompt_characters"),
    *("worker", "replica", "cached_tokens", "stated_queue_ms", "stated_prefill_ms"),
    *("depth", "correct", "cut_off", "degenerate", "draft_steps", "accepted_tokens"),
    *("shared_characters", "step", "agent", "pause_ms", "shared_tokens"),
)
_COMPUTED = ("status", "model", "class", "gaps", "pooled_in_bounds", "usual_gap_ms")
_read_fields = attrgetter(*_FIELDS)
_BATCH = 512


class Stats(msgspec.Struct):
    n: int
    mean: float | None
    min: float | None
    max: float | None
    p50: float | None
    p75: float | None
    p90: float | None
    p95: float | None
    p99: float | None

    def __getitem__(self, statistic: str) -> float | None:
        value: float | None = getattr(self, statistic)
        return value


def ordered(values: Floats) -> Floats:
    """A sorted copy, without the NaNs."""
    kept = values[~np.isnan(values)]
    kept.sort()
    return kept


def statistic(ascending: Ascending | Sequence[float], name: str) -> float | None:
    """None where there are no samples, or where the figure would rest on a failure."""
    if not len(ascending):
        return None
    if name == "mean":
        total = ascending.sum() if isinstance(ascending, Counted) else np.sum(ascending)
        value = float(total / len(ascending))
    else:
        percent = {"min": 0, "max": 100}[name] if name[0] == "m" else float(name[1:])
        # Rounded, or float error could give a failure just past the rank a weight of 1e-16.
        place = round((len(ascending) - 1) * percent / 100, 9)
        low, high = float(ascending[math.floor(place)]), float(ascending[math.ceil(place)])
        value = low + (high - low) * (place % 1)
    return value if math.isfinite(value) else None


def describe(ascending: Ascending) -> Stats:
    _, *names = Stats.__struct_fields__
    return Stats(len(ascending), *(tidy(statistic(ascending, name)) for name in names))


def tidy(value: float | None) -> float | None:
    """Without the noise of binary fractions."""
    return None if value is None or not math.isfinite(value) else float(f"{value:.12g}")


def ratio(amount: float | None, whole: float | None) -> float | None:
    return tidy(amount / whole) if amount is not None and whole else None


def wilson_interval(share: float, trials: float) -> list[float]:
    """The 95% interval of a share."""
    spread = 1.96**2 / trials
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return [round(max(middle - half, 0), 6), round(min(middle + half, 1), 6)]


def student_t(freedom: int) -> float:
    """The 97.5th percentile: tabled at first, then by the Cornish-Fisher series."""
    if freedom <= 4:
        return (12.706, 4.303, 3.182, 2.776)[freedom - 1]
    terms = (1.95996, 2.37227, 2.8225, 2.55585, 1.58953)
    return sum(term * math.pow(freedom, -power) for power, term in enumerate(terms))


def rules_of(manifest: Manifest) -> list[Rule]:
    """Those for the whole run, and for a class of a mix its own too."""
    names = ("", class_key(manifest.class_name))
    return [rule for rule in map(parse_rule, manifest.spec["slo"]) if rule.class_name in names]


def samples_of(manifest: Manifest, records: Iterable[Record]) -> "Samples":
    records, by_class = split_by_class(manifest, records)
    samples = Samples(records, rules_of(manifest), KINDS[manifest.kind])
    for name, own in by_class.items():
        samples.classes[name] = samples_of(manifest.of_class(name), own)
    return samples


def split_by_class(
    manifest: Manifest, records: Iterable[Record]
) -> tuple[Iterable[Record], dict[str, Iterator[Record]]]:
    """All the records, and once those have been read, each class's again from a copy on disk."""
    spools = {name: Spool(Record) for name in manifest.classes}

    def passing() -> Iterator[Record]:
        for record in records:
            if record.class_name in spools:
                spools[record.class_name].append(record)
            yield record

    def again(spool: Spool[Record]) -> Iterator[Record]:
        yield from map(spool.__getitem__, range(len(spool)))

    return passing() if spools else records, {name: again(one) for name, one in spools.items()}


class _Column:
    """In most runs half the columns have one value throughout, and then take no memory."""

    def __init__(self) -> None:
        self._data, self._count = array("d"), 0

    def extend(self, values: Sequence[float | None]) -> None:
        alike = values.count(values[0]) == len(values)
        data = np.array(values[:1] if alike else values, dtype=float).tobytes()  # None becomes NaN
        if len(self._data) <= 1 and alike and self._data.tobytes() in (b"", data):
            self._data = array("d", data)
        else:
            if len(self._data) == 1:
                self._data *= self._count
            self._data.frombytes(data * len(values) if alike else data)
        self._count += len(values)

    def values(self) -> Floats:
        return np.broadcast_to(np.frombuffer(self._data), self._count)


class Samples:
    """Of measured requests only. `counts` tallies what the warnings are about.

    A metric that the kind lacks has no samples.
    """

    def __init__(
        self,
        records: Iterable[Record],
        rules: Sequence[Rule] = (),
        kind: Kind = GENERATION,
    ) -> None:
        self.kind, self._generates = kind, kind.generates
        self._readers = {one.key: one.read for one in PER_REQUEST if one.read and kind.has(one)}
        self._pooled_rules = [
            (rule, rule.metric.read_all)
            for rule in rules
            if rule.metric.read_all and not rule.metric.from_server
        ]
        self._pools = {
            one.key: (one.read_all, Counted())
            for one in PER_REQUEST
            if one.read_all and kind.has(one)
        }
        self.partial_gaps = Counted()  # of the replies that failed
        self.counts: Counter[str] = Counter()
        self.messages: dict[str, Counter[str]] = defaultdict(Counter)  # by kind of failure
        self.merged_events: Counter[int] = Counter()  # by worker
        self.own_failures: Counter[int] = Counter()  # of the kind `client`, by worker
        self.replies = Replies(self.counts)
        self.models: dict[str | None, int] = {}  # the `model` column holds these numbers
        self._class_numbers: dict[str | None, int] = {}  # likewise, for the `class` column
        self.classes: dict[str, Samples] = {}  # of a mix, from `samples_of`
        self.invalid_reasons: Counter[str] = Counter()
        self.scores = Scores()
        self.gaps = Gaps()
        self.tasks = Tasks()
        self._columns = self._read(records)
        self.ok = self["status"] == OK
        self.failed = self["status"] == FAILED
        self.cancelled = self["status"] == CANCELLED  # by the run's end
        self.dropped = self["status"] == DROPPED  # on purpose, so it tells nothing bad

    def _read(self, records: Iterable[Record]) -> dict[str, Floats]:
        columns = {name: _Column() for name in (*_COMPUTED, *_FIELDS, *self._readers)}
        batch: list[tuple[float | None, ...]] = []

        def flush() -> None:
            for column, values in zip(columns.values(), zip(*batch, strict=True), strict=False):
                column.extend(values)
            batch.clear()

        for record in records:
            if record.phase == "warmup":
                self._tally_warmup(record)
                continue
            batch.append(self._add(record))
            if len(batch) == _BATCH:
                flush()
        flush()
        values = {name: column.values() for name, column in columns.items()}
        for metric in PER_REQUEST:
            if metric.optional and metric.key in values and not values[metric.key].any():
                del values[metric.key]
        return values

    def _add(self, record: Record) -> tuple[float | None, ...]:
        if record.status == "ok":
            for read_all, pool in self._pools.values():
                if values := read_all(record):
                    pool.extend(values)
            self.replies.add_input(record)
            if self._generates:
                self.replies.add_output(record)
        elif record.error:
            self.partial_gaps.extend(record.gaps_ms)
            count_text(self.messages[record.error.kind], record.error.message)
            self.own_failures[record.worker] += record.error.kind == "client"
        self._tally_traffic(record)
        if record.expected is not None and self._generates and not record.dropped:
            self.scores.add(record)
        if record.retried:
            self.counts["retried"] += 1
        if record.throttled or (record.error and record.error.kind == "http_429"):
            self.counts["throttled"] += 1
        if record.merged_events:
            self.merged_events[record.worker] += record.merged_events
        in_bounds = not self._pooled_rules or all(
            rule.holds(statistic(sorted(own), rule.statistic))
            for rule, read in self._pooled_rules
            if (own := read(record))
        )
        return (
            DROPPED if record.dropped else _STATUSES[record.status],
            self.models.setdefault(record.model, len(self.models)),
            self._class_numbers.setdefault(record.class_name, len(self._class_numbers)),
            len(record.gaps_ms),
            in_bounds,
            self.gaps.add(record),
            *_read_fields(record),
            *[read(record) for read in self._readers.values()],
        )

    def _tally_warmup(self, record: Record) -> None:
        counts = self.counts
        counts["warmup"] += 1
        counts["warmup_output_tokens"] += record.output_tokens or 0
        if record.turn:  # of a user, while others had yet to start
            counts["starting"] += 1
            counts["starting_chats"] += record.turn == 1
            counts["starting_failed"] += record.status == "failed"

    def _tally_traffic(self, record: Record) -> None:
        counts = self.counts
        counts["prompt_characters"] += record.prompt_characters
        counts["shared_characters"] += record.shared_characters
        if record.step:
            self.tasks.add(record)
        elif record.turn and record.turns and record.status == "failed":
            counts["conversations_broken"] += 1
            counts["turns_not_sent"] += record.turns - record.turn
        elif record.turn and record.turn == record.turns:
            counts["conversations_completed"] += record.status == "ok" or record.dropped
        if record.guided:
            counts["guided"] += 1
            counts["valid"] += record.status == "ok" and not record.invalid
        if record.invalid:
            count_text(self.invalid_reasons, record.invalid)

    def __len__(self) -> int:
        return len(self.ok)

    def __getitem__(self, name: str) -> Floats:
        """A value for every request, in the order of their ends. NaN where it has none."""
        if name in self._columns:
            return self._columns[name]
        if (metric := METRICS[name]).derived == "from_due":
            return self[metric.of] + (self["sent_s"] - self["due_s"]) * 1e3
        return np.full(len(self), np.nan)

    @property
    def paced(self) -> bool:
        return not np.isnan(self["due_s"]).all()

    @property
    def arrivals(self) -> int:
        """The prompts taken from the data set: a conversation counts once."""
        return len(self) - int((self["turn"] > 1).sum()) + self.counts["starting_chats"]

    def ascending(self, key: str) -> Ascending:
        """A metric's samples from the ok requests, or from all tasks, and then perhaps infinite."""
        if key in TASK_TIMES:
            return np.sort(self.tasks.estimate(key))
        return self._pools[key][1] if key in self._pools else ordered(self[key][self.ok])

    def with_failures(self, metric: Metric, unsent: int) -> Floats:
        """In order. Infinite for a request that failed, was cancelled too early or never went."""
        values, from_due = self[metric.key], metric.derived == "from_due"
        if not self.kind.has(metric) or (from_due and not self.paced):
            return ordered(values)
        if "ttft_ms" in (metric.key, metric.of) and not np.isnan(values).all():
            # Among streamed replies, one that came whole showed its first token at its end.
            whole = self["e2e_from_due_ms" if from_due else "e2e_ms"]
            values = np.where(self.ok & np.isnan(values), whole, values)
        values = np.where(self.failed | (self.cancelled & np.isnan(values)), np.inf, values)
        return np.append(ordered(values[~self.dropped]), np.full(unsent * from_due, np.inf))

    def total(self, column: str) -> int | None:
        """Over the ok requests. None unless each has a count: a partial sum would look whole."""
        values = self[column][self.ok]
        return int(values.sum()) if len(values) and not np.isnan(values).any() else None


class Scores:
    """An unanswered request counts as wrong. One that did not finish is counted apart."""

    def __init__(self) -> None:
        self.subjects: dict[str | None, Counter[str]] = defaultdict(Counter)

    def add(self, record: Record) -> None:
        tally = self.subjects[record.subject]
        if record.status != "ok":
            tally[record.status] += 1
            return
        tally["total"] += 1
        tally["correct"] += record.correct
        if record.answer is None:
            tally["unanswered"] += 1
            tally["cut_off"] += record.cut_off
