"""Lengths, turns and times that may vary, such as `uniform:100:900`: reading them, and drawing.

As in values.py, a reader raises ValueError with what was expected.
"""

import functools
import math
import random
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from benchclient.base.language import tr
from benchclient.options.values import YEAR, seconds, several

LONGEST = 1 << 22
MOST_TURNS = 1000
MOST_LISTED = 16  # lengths
WHICH_TURNS = ("all", "first", "last")
_OWN_PARAMETERS = {
    "fixed": 0,
    "uniform": 0,
    "normal": 2,
    "lognormal": 2,
    "exponential": 1,
    "zipf": 1,
}
_HAVE_DEFAULT_BOUNDS = ("normal", "lognormal", "exponential")


@dataclass(frozen=True)
class Distribution:
    kind: str
    parameters: tuple[float, ...]
    least: float
    most: float

    @functools.cached_property
    def mean(self) -> float:
        """Estimated, to within a few percent."""
        rng = random.Random(0)
        return statistics.fmean(self.draw_real(rng) for _ in range(2048))

    def draw(self, rng: random.Random) -> int:
        if not self.parameters:
            return rng.randint(int(self.least), int(self.most))
        return round(self.draw_real(rng))

    def draw_for(self, key: str) -> int:
        """The same each time. Seeding takes a while, so a fixed count does without."""
        return int(self.least) if self.kind == "fixed" else self.draw(random.Random(key))

    def draw_real(self, rng: random.Random) -> float:
        if self.kind == "normal":
            value = rng.gauss(*self.parameters)
        elif self.kind == "lognormal":
            value = self.parameters[0] * math.exp(min(rng.gauss(0, self.parameters[1]), 50))
        elif self.kind == "exponential":
            value = self.parameters[0] * rng.expovariate(1)
        elif self.kind == "zipf":
            value = _zipf(self.parameters[0], rng)
        else:
            value = rng.uniform(self.least, self.most)
        return min(max(value, self.least), self.most)


def _zipf(alpha: float, rng: random.Random) -> float:
    """Devroye's rejection method. Anything past LONGEST is clipped, so it is not told apart."""
    scale = 2 ** (alpha - 1)
    while True:
        rank = math.floor(math.exp(min(rng.expovariate(alpha - 1), 20)))
        weight = (1 + 1 / rank) ** (alpha - 1)
        if rng.random() * rank * (weight - 1) / (scale - 1) <= weight / scale:
            return rank


def _distribution(
    text: str, amount: Callable[[str], float], bounds: tuple[float, float], single: str
) -> Distribution:
    """`amount` reads a value in the distribution's unit. SIGMA and ALPHA have none."""
    text = re.sub(r"^([\w.]+)(?<!e)-([\w.]+)$", r"uniform:\1:\2", text)  # but 1e-3 is a number
    kind, *parts = re.split("[:,：，]", text)
    if not parts:
        kind, parts = "fixed", [kind, kind]
    try:
        own = _OWN_PARAMETERS[kind]
        readers = {"lognormal": (amount, float), "zipf": (float,)}.get(kind, (amount,) * own)
        numbers = tuple(read(part) for read, part in zip(readers, parts[:own], strict=True))
        unbounded = kind in _HAVE_DEFAULT_BOUNDS and not parts[own:]
        least, most = bounds if unbounded else map(amount, parts[own:])
        in_range = all(0 <= number <= bounds[1] for number in numbers)
        ordered = bounds[0] <= least <= most <= bounds[1]
        if not in_range or not ordered or (kind == "zipf" and not 1 < numbers[0] <= 10):
            raise ValueError
    except (KeyError, ValueError):
        raise _no_distribution(single) from None
    return Distribution(kind, numbers, least, most)


def _no_distribution(single: str) -> ValueError:
    return ValueError(
        tr(
            "{single}, or uniform:MIN:MAX, normal:MEAN:STD[:MIN:MAX], "
            "lognormal:MEDIAN:SIGMA[:MIN:MAX], exponential:MEAN[:MIN:MAX] or zipf:ALPHA:MIN:MAX",
            single=single,
        )
    )


def _counts(value: object, most: int, single: str) -> Distribution:
    text = re.sub(r"(\d+)k\b", lambda found: str(int(found[1]) * 1024), str(value).strip().lower())
    found = _distribution(text, float, (1, most), single)
    if found.least % 1 or found.most % 1:
        raise _no_distribution(single)
    return found


@functools.lru_cache(maxsize=8)
def parse_lengths(value: int | str) -> Distribution:
    return _counts(value, LONGEST, tr("a number of tokens from 1 to {most:,}", most=LONGEST))


@functools.lru_cache(maxsize=8)
def parse_turns(value: int | str) -> Distribution:
    return _counts(
        value, MOST_TURNS, tr("all, first, last, a number from 1 to {most:,}", most=MOST_TURNS)
    )


@functools.lru_cache(maxsize=8)
def parse_times(value: float | str) -> Distribution:
    return _distribution(
        str(value).strip().lower(), seconds, (0, YEAR), tr("a time such as 5s or 1m")
    )


def checked_lengths(value: object) -> int | str:
    """As it is stored: a number, or the text that was typed."""
    lengths = parse_lengths(str(value))
    return int(lengths.least) if lengths.kind == "fixed" else str(value).strip()


def listed_lengths(value: object) -> tuple[int, ...]:
    """Of `4096` or `4k,32k`, the shortest first. A distribution has none."""
    parts = [part.strip() for one in several(value) for part in re.split("[,，]", str(one))]
    if not all(re.fullmatch(r"\d+[kK]?", part) for part in parts):
        return ()
    lengths = [int(parse_lengths(part).least) for part in parts]
    in_thousands = re.fullmatch(r"\d{1,3}(,\d{3})+", str(value)) and lengths != sorted(lengths)
    if in_thousands or len(lengths) > MOST_LISTED:
        raise ValueError(
            tr("up to {most} lengths, with no comma inside a number", most=MOST_LISTED)
        )
    return tuple(sorted(set(lengths)))


def checked_prompt_lengths(value: object) -> int | str:
    """Needles also take a list."""
    if not (listed := listed_lengths(value)):
        return checked_lengths(value)
    return listed[0] if len(listed) == 1 else ",".join(map(str, listed))


def checked_turns(value: object) -> int | str:
    if (typed := str(value).strip().lower()) in WHICH_TURNS:
        return typed
    turns = parse_turns(typed)
    return int(turns.least) if turns.kind == "fixed" else typed


def checked_times(value: object) -> float | str:
    times = parse_times(str(value))
    return times.mean if times.kind == "fixed" or not times.mean else str(value).strip()
