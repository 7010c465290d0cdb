"""What a server recalls of a long prompt, by its length and the depth of the fact."""

import math
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchclient.analysis.samples import Floats, Samples, ordered, ratio, statistic
from benchclient.options.distributions import MOST_LISTED
from benchclient.store.manifest import Manifest

Mask = NDArray[np.bool_]
Where = Literal["start", "end", "middle"]

_BANDS = 4  # rows, for lengths from a distribution
# How far below its length a prompt may be counted: a share if calibrated or not, and tokens.
_CALIBRATED, _GUESSED, _FRAME = 0.03, 0.35, 64
_SLIGHT = 0.15  # a smaller shortfall must be borne out by the needles
_FEWEST_KEPT = 64  # tokens. A lower count is no context length: it may leave out what was cached.
MOSTLY = 0.8
_CHANCE = 0.001
_ENDS_KEPT = {"start": (1,), "end": (0,), "middle": (0, 1)}  # depths, by the part that is lost


class Tally(msgspec.Struct):
    recall: float | None  # `found` over `judged`
    found: int
    judged: int  # replies that were not cut off before an answer
    cut_off: int
    failed: int


class Cell(Tally):
    depth: float


class Row(Tally):
    input_tokens: int  # as asked for. Of a distribution, the longest of the row.
    shortest_tokens: int
    counted_tokens: int | None  # the median
    by_depth: list[Cell]


class Cut(msgspec.Struct):
    # With `recall` alone, the cause may also be a model that cannot look so far.
    evidence: Literal["token_counts", "recall"]
    where: Where | None  # the part that is lost
    kept_tokens: int  # from `recall`, at least so many
    from_tokens: int  # the shortest prompt that was cut
    prompts: int


class Recall(Tally):
    by_length: list[Row]
    by_depth: list[Cell]
    cut: Cut | None


class _Needles:
    def __init__(self, samples: Samples, fixed_length: bool) -> None:
        self.asked, self.depth = samples["asked_tokens"], samples["depth"]
        self.counted = np.where(samples.ok, samples["input_tokens"], np.nan)
        self.found = samples["correct"] == 1
        # Where every reply is made to reach its limit, that excuses no miss.
        self.cut_off = (samples["cut_off"] == 1) & (not fixed_length)
        self.judged, self.failed = samples.ok & ~self.cut_off, samples.failed
        self.depths = np.unique(ordered(self.depth)).tolist()

    def tally(self, members: Mask) -> tuple[float | None, int, int, int, int]:
        found, judged, cut_off, failed = (
            int((members & one).sum())
            for one in (self.found, self.judged, self.cut_off, self.failed)
        )
        return ratio(found, judged), found, judged, cut_off, failed

    def recall(self, members: Mask) -> float:
        return self.tally(members)[0] or 0

    def cells(self, members: Mask) -> list[Cell]:
        return [Cell(*self.tally(members & (self.depth == one)), one) for one in self.depths]

    def windows(self) -> dict[Where, Floats]:
        """For each way to cut a prompt, the fewest tokens that keep its needle."""
        before, after = self.depth * self.asked, (1 - self.depth) * self.asked
        return {"start": after, "end": before, "middle": 2 * np.minimum(before, after)}


def summarize_recall(samples: Samples, manifest: Manifest) -> Recall | None:
    every = ~np.isnan(samples["depth"])
    if not every.any():
        return None
    needles = _Needles(samples, manifest.spec["ignore_eos"])
    rows = [_row(needles, members) for members in _by_length(needles.asked)]
    by_server = samples.counts["input_from_server"] > 0
    cut = (by_server and _cut_by_counts(needles, manifest)) or _cut_by_recall(needles)
    return Recall(*needles.tally(every), rows, needles.cells(every), cut)


def _by_length(asked: Floats) -> list[Mask]:
    lengths = ordered(asked)
    if len(tops := np.unique(lengths)) > MOST_LISTED:
        tops = np.unique([band[-1] for band in np.array_split(lengths, _BANDS)])
    return [np.searchsorted(tops, asked) == row for row in range(len(tops))]


def _row(needles: _Needles, members: Mask) -> Row:
    asked, counted = needles.asked[members], statistic(ordered(needles.counted[members]), "p50")
    lengths = int(asked.max()), int(asked.min()), None if counted is None else round(counted)
    return Row(*needles.tally(members), *lengths, needles.cells(members))


def _cut_by_counts(needles: _Needles, manifest: Manifest) -> Cut | None:
    asked, counted = needles.asked, needles.counted
    allowed = asked * (_CALIBRATED if manifest.workload.calibration else _GUESSED)
    short = (counted >= _FEWEST_KEPT) & (counted < asked - np.maximum(allowed, _FRAME))
    if not short.any():
        return None
    most = int(counted[short].max())
    short &= asked > most
    slack, windows = _CALIBRATED * asked + _FRAME, needles.windows()
    # A needle cannot be guessed, so one that was found rules out every cut that would lose it.
    possible = [
        where
        for where, window in windows.items()
        if not (short & needles.found & (window > counted + slack)).any()
    ]
    has_gap = any(not cell.found and cell.judged + cell.cut_off for cell in needles.cells(short))
    if not possible and not has_gap:
        return None  # it is the count that is wrong
    is_slight = (counted / asked)[short].min() > 1 - _SLIGHT
    if is_slight and not (has_gap and needles.recall(short) > 0.5):
        return None  # the calibration may be off by that much
    if len(possible) > 1:  # then only a model that finds what is left can tell them apart
        likely = [
            where
            for where in possible
            if all(needles.recall(short & (needles.depth == end)) for end in _ENDS_KEPT[where])
            and max(map(needles.recall, (~short, windows[where] < counted - slack))) >= MOSTLY
        ]
        possible = likely or possible
    # If both ends are kept, though unequally, none is possible.
    where = None if len(possible) > 1 else possible[0] if possible else "middle"
    return Cut("token_counts", where, most, int(asked[short].min()), int(short.sum()))


def _cut_by_recall(needles: _Needles) -> Cut | None:
    """Whether needles are found within a fixed number of tokens, and never beyond it."""
    if not needles.found.any():
        return None
    fits = []
    for where, window in needles.windows().items():
        kept = window[needles.found].max()
        lost = needles.judged & (window > kept)
        longer = needles.judged & (needles.asked >= needles.asked[lost].min(initial=np.inf))
        _, found, judged, _, _ = needles.tally(longer)
        # Of the ways to spread that many finds over these prompts, the share that spare the lost.
        ways = math.comb(judged - int(lost.sum()), found) / math.comb(judged, found)
        is_sharp = min(needles.recall(~lost), needles.recall(longer & ~lost)) >= MOSTLY
        if kept and is_sharp and ways < _CHANCE:
            shortest = int(needles.asked[lost].min())
            fits.append((ways, Cut("recall", where, round(kept), shortest, judged)))
    return min(fits, key=lambda fit: fit[0])[1] if fits else None
