"""Did the server keep up with the rate? docs/capacity.md has the method."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchclient.analysis.samples import Floats, Samples, statistic, tidy
from benchclient.analysis.validity import Evidence, check
from benchclient.options.distributions import parse_times
from benchclient.store.manifest import Notice, warning

BACKLOG_GROWS = "backlog_grows"

_FEWEST = 6  # requests, two for each third of the run
_LEAST_REPLIES = 3  # times that a reply takes, for a rate of completions
_DEVIATIONS = 1.75
_SMALL_SAMPLE = 30  # requests, at which that doubles: the spreads are only estimates too
_LEAST_SHARE = 0.2  # of the growth, that each half must have: one stall is no trend


def _turns(samples: Samples) -> float:
    """Of an arrival, on average. At a rate it is chats that arrive."""
    return float(np.nan_to_num(samples["turns"][~(samples["turn"] > 1)], nan=1).mean())


def _unqueued_s(samples: Samples) -> float:
    return (statistic(samples.ascending("e2e_ms"), "p10") or 0) / 1000


def at_full_load(samples: Samples, spec: Mapping[str, Any]) -> NDArray[np.bool_]:
    """The successes after the ramp-up. Chats add to the load until the first ones end."""
    think_s = parse_times(spec.get("think_time") or 0).mean
    if samples.tasks:
        think_s = float(np.nan_to_num(samples["pause_ms"]).mean()) / 1000
    turn_s = _unqueued_s(samples) + think_s
    began = np.where(np.isnan(samples["due_s"]), samples["sent_s"], samples["due_s"])
    filled = np.nanmin(began) + spec["ramp_up"] + (_turns(samples) - 1) * turn_s
    return np.asarray(samples.ok & (began >= filled), bool)


def completion_rate(samples: Samples, spec: Mapping[str, Any]) -> float | None:
    """In arrivals a second, apart from filling and draining. Under overload it is the ceiling."""
    if not samples.ok.any():
        return None
    ended = np.sort(samples["ended_s"][at_full_load(samples, spec)])
    middle = ended[len(ended) // 6 : len(ended) - len(ended) // 6]
    # Over less time, the replies end as they arrived, or in one wave.
    if len(ended) < _FEWEST or middle[-1] - middle[0] <= _LEAST_REPLIES * _unqueued_s(samples):
        return None
    kept = 1 - float(samples.dropped.mean())  # the dropped ones arrived and were served too
    return tidy(
        1 / float(np.polyfit(np.arange(len(middle)), middle, 1)[0]) / _turns(samples) / kept
    )


def backlog_growth(due: Floats, ended: Floats) -> float | None:
    """The seconds that requests took longer at the end than at the start, if beyond chance."""
    if len(due) < _FEWEST or due[0] == due[-1]:
        return None
    taken, gaps, count = ended - due, np.diff(due), len(due)
    thirds = np.array_split(taken, 3)
    first, middle, last = (float(np.median(third)) for third in thirds)
    if min(middle - first, last - middle) <= _LEAST_SHARE * (last - first):
        return None
    growth = (last - first) * 1.5  # the thirds' middles span two thirds of the run
    # A queue at its ceiling is a random walk, and any below it wanders less. In requests, each
    # arrival adds the relative variances of the gaps and of the work to the walk's own.
    walk = count * (max(gaps.var() / gaps.mean() ** 2, 1) + thirds[0].var() / first**2)
    # Replies of unlike lengths move the medians too, even with no queue.
    of_a_median = math.pi / 2 * (np.diff(taken).var() / 2) / (count / 3)
    chance_s = math.sqrt(walk * gaps.mean() ** 2 + 2 * of_a_median * 1.5**2)
    return growth if growth > _DEVIATIONS * (1 + _SMALL_SAMPLE / count) * chance_s else None


def _ends(samples: Samples) -> Floats:
    """As if all classes of a mix took as long, or their differences would hide a backlog."""
    ended, taken = samples["ended_s"].copy(), samples["ended_s"] - samples["due_s"]
    for number in np.unique(samples["class"][samples.ok]):
        own = samples["class"] == number
        ended[own] -= np.nanmedian(taken[own & samples.ok]) - np.nanmedian(taken[samples.ok])
    return ended


@check(whole_run=True)
def _growing_backlog(run: Evidence) -> Iterator[Notice]:
    samples = run.samples
    if not (run.spec["rate"] and samples.paced and run.ok):
        return
    kept = at_full_load(samples, run.spec) & ~(samples["turn"] > 1)
    order = np.argsort(samples["due_s"][kept], kind="stable")
    if growth := backlog_growth(samples["due_s"][kept][order], _ends(samples)[kept][order]):
        yield warning(
            BACKLOG_GROWS,
            "The backlog grew all through the run: the last requests took {growth:,.1f} s longer "
            "than the first, and a longer run would be slower still. Lower --rate.",
            growth=growth,
        )
