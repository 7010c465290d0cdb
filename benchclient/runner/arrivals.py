"""When an open loop's requests are due, and when users who think start."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from benchclient.options.distributions import parse_times
from benchclient.options.spec import Spec


class Users(NamedTuple):
    """Both in seconds from the start."""

    starts: Sequence[float]
    judged_from: float  # 0 where the run is too short to leave the start out


def staggered(spec: Spec, users: int, turns: float, requests: int | None, seed: int) -> Users:
    """Over one chat's time if the run allows, so that the users are at different turns.

    The times are random: evenly spaced users would never meet in the server's queue.
    """
    think = parse_times(spec.think_time).mean
    span = min(spec.duration or math.inf, (requests or math.inf) / users * think)
    # Over part of a think time, some moments of every later one would get more users than others.
    pauses = max(min(round(turns), int(span / think / 2)), 1)
    period = spec.ramp_up or min(pauses * think, (spec.duration or math.inf) / 2)
    rng = random.Random(f"starts {seed}")
    starts = [0.0, *sorted(rng.uniform(0, period) for _ in range(users - 1))]
    return Users(starts, starts[-1] if span >= 2 * think and span > period else 0)


def due_times(rate: float, arrival: str, burst: int, ramp_up: float, seed: int) -> Iterator[float]:
    """Seconds from the start, for ever. The first request is due at once."""
    gap = _gaps(arrival, random.Random(f"arrivals {seed}"))
    arrivals = 0.0  # time, in mean gaps
    while True:
        at = arrivals * burst / rate
        # While the rate climbs in a straight line, the arrivals so far grow as a square.
        at = math.sqrt(2 * at * ramp_up) if at < ramp_up / 2 else at + ramp_up / 2
        yield from [at] * burst
        arrivals += gap()


def replayed_times(times: Sequence[float], start: int, scale: float) -> Iterator[float]:
    """A trace's own times from its `start`th on, and then again from its beginning, for ever."""
    lap = times[-1] * len(times) / (len(times) - 1) if times[-1] else 1.0
    began = None
    for place in count(start):
        laps, index = divmod(place, len(times))
        at = laps * lap + times[index]
        began = at if began is None else began
        yield (at - began) / scale


def _gaps(arrival: str, rng: random.Random) -> Callable[[], float]:
    """Each kind has a mean of 1."""
    name, _, shape = arrival.partition(":")
    kinds: dict[str, Callable[[], float]] = {
        "constant": lambda: 1.0,
        "poisson": lambda: rng.expovariate(1),
        "uniform": lambda: rng.uniform(0, 2),
        "gamma": lambda: rng.gammavariate(float(shape), 1 / float(shape)),
    }
    return kinds[name]
