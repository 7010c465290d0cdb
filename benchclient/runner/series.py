"""Several runs in one folder: checking the plan, claiming the folder, starting the engine."""

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from benchclient.base.language import tr
from benchclient.options import values
from benchclient.options.option import build, parse_value
from benchclient.options.spec import Spec
from benchclient.reports.result import Run
from benchclient.runner.abilities import check_protocol
from benchclient.runner.arrivals import due_times
from benchclient.runner.display import Display
from benchclient.runner.engine import served
from benchclient.runner.plan import Plan, make_plan
from benchclient.runner.run import execute
from benchclient.runner.session import JobSource
from benchclient.store.folder import claim_folder

Runs = Generator[Run, None, None]  # closing it stops the engine of `--serve`

_SEEDS = 1000  # for each draw of arrivals


class Series:
    """Runs of one workload, each on the next slice of its shuffle."""

    def __init__(self, plan: Plan, folder: Path, slices: int, display: Display) -> None:
        self.spec, self.folder = plan.spec, folder  # under `--serve`, the spec has its `url`
        self._plan, self._display = plan, display
        self._stride = len(plan.workload.items) // slices
        self._start = self._taken = 0
        self._machines: tuple[str, ...] = ()  # the first run's, or the runs would not be alike

    def plan(self, spec: Spec | None = None) -> Plan:
        """For the present slice."""
        plan = self._plan
        # Each server may have its own tokenizer, and each step its own lengths.
        made = any(part.synthetic for part in plan.parts.values())
        if spec and (made or spec.tokenizer != self.spec.tokenizer):
            plan = make_plan(spec)
        return replace(
            plan,
            spec=spec or self.spec,
            start=self._start,
            machines=self._machines,
            other_lengths_follow=self._plan.other_lengths_follow,
        )

    def run(
        self,
        out: Path,
        spec: Spec | None = None,
        source: JobSource | None = None,
        draw: int | None = None,
    ) -> Run:
        """With a `draw`, the arrivals are those of that number, and add up to the very rate."""
        plan = self.plan(spec)
        if draw is not None:
            plan = replace(plan, arrival_seed=_exact_seed(plan, draw))
        plan = replace(plan, spec=replace(plan.spec, out=str(out)))
        run = execute(plan.spec, self._display, plan, source)
        self._machines = tuple(one.name for one in run._manifest.client.machines)
        return run

    def advance(self, runs: Sequence[Run]) -> None:
        """Moves past the slice that these runs shared."""
        self._taken += 1
        self._start += max(run._summary.load.arrivals for run in runs)
        if self.spec.duration:
            # A timed run's count varies. Fixed starts let another day's runs meet the same prompts.
            self._start = max(self._start, self._taken * self._stride)


def _exact_seed(plan: Plan, draw: int) -> int:
    """One whose arrivals come at the rate, or at most 1% faster.

    By chance alone, 100 Poisson arrivals are often 10% slower, and would pass for the full rate.
    """
    spec, first = plan.spec, (plan.spec.seed * _SEEDS + draw) * _SEEDS
    if not (rate := spec.rate):
        return first

    def dues(arrival: str, seed: int) -> Iterator[float]:
        return due_times(rate, arrival, spec.burst, spec.ramp_up, seed)

    chats = plan.requests and plan.turns > 1  # each is one arrival
    arrivals = sum(1 for _ in plan.without_images().measured()) if chats else plan.requests
    end = spec.duration or math.inf
    even = list(takewhile(lambda due: due < end, islice(dues("constant", 0), arrivals)))
    early: dict[int, float] = {}
    for seed in range(first, first + _SEEDS):
        lead = even[-1] - next(islice(dues(spec.arrival, seed), len(even) - 1, None))
        if 0 <= lead <= 0.01 * even[-1]:
            return seed
        early[seed] = lead if lead > 0 else math.inf
    return min(early, key=early.__getitem__)


@contextlib.contextmanager
def open_series(
    plan: Plan,
    display: Display,
    slices: int = 1,
    folder: contextlib.AbstractContextManager[Path] | None = None,
) -> Iterator[Series]:
    """`slices` is how many there will be, at a guess. By default the folder is `--out`."""
    spec = plan.spec
    check_protocol(plan)
    with (
        folder or claim_folder(spec.out, spec.label or plan.workload.kind) as path,
        served(replace(spec, out=str(path)), display) as live,
    ):
        yield Series(replace(plan, spec=live), path, slices, display)


def runs_of(options: Mapping[str, Any], display: Display) -> tuple[int, Runs]:
    """How many runs the options of `run` ask for, and those runs, each made when it is taken."""
    times = parse_value("repeat", values.whole(1), options.get("repeat", 1))
    spec = build(Spec, {name: value for name, value in options.items() if name != "repeat"})
    return times, _repeated(spec, times, display)


def _repeated(spec: Spec, times: int, display: Display) -> Runs:
    """Several go in `run-1`, `run-2` and so on, inside the folder that one would have had."""
    if times == 1 and not spec.serve:  # its folder is named once the server is known
        yield execute(spec, display)
        return
    with open_series(make_plan(spec), display, times) as series:
        if times == 1:
            yield series.run(series.folder)
            return
        for number in range(1, times + 1):
            display.note(tr("Run {number} of {times}", number=number, times=times))
            run = series.run(series.folder / f"run-{number}", series.spec)
            series.advance([run])
            yield run
