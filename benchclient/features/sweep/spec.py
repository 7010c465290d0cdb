"""A sweep's options, and `sweep.json`, which keeps them with the steps so far."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from benchclient.base import limits
from benchclient.base.language import phrase, tr
from benchclient.errors import BadInput
from benchclient.features.sweep import pairs
from benchclient.options import values as v
from benchclient.options.distributions import checked_lengths
from benchclient.options.option import Group, build, declared, flag
from benchclient.options.spec import DEFAULT_CONCURRENCY, Spec
from benchclient.store.folder import read_versioned
from benchclient.store.garbled import Garbled
from benchclient.store.manifest import FORMAT
from benchclient.store.metrics import split_name, user_speed

SWEEP = "sweep.json"
Parameter = Literal["concurrency", "rate"]

_MOST_SEARCHED = 4096
_REQUESTS_PER_SLOT, _LEAST_REQUESTS = 10, 32  # by default, for a step of a concurrency sweep
_SESSIONS_PER_SLOT, _LEAST_SESSIONS = 3, 8  # or of agents' sessions
_SECONDS = 30.0  # and for one of a rate sweep
_REPLY_TIMES, _CHAT_TIMES = 10, 3  # a shorter step cannot show whether the server keeps up
_LEAST_ARRIVALS = 100  # in a search, after its first step
_LONGER = 3  # the confirming run
_RESTS_ON = {"goodput_per_s": "goodput", "user_speed": "tpot_ms"}  # figures that are no metric

steps = Group("Sweep")
_above_zero = v.number(phrase("numbers above 0"), lambda value: value > 0)


class Load(msgspec.Struct, kw_only=True):
    concurrency: int | None
    rate: float | None

    def of(self, parameter: Parameter) -> float:
        return (self.rate if parameter == "rate" else self.concurrency) or 0


class Step(Load, kw_only=True):
    lengths: str | None = None  # `1024:128`, with `--lengths`
    folder: str  # inside the sweep's
    confirmation: bool  # a second run of the best load
    passed: bool
    trusted: bool
    figures: dict[str, float | None]  # named as in SLOs: `ttft_p99`, `output_tokens_per_s`
    slo: list[dict[str, Any]]
    missed: list[str]
    replicas: list[str] = []  # the warnings about those that stand out
    problems: list[dict[str, Any]] | None = None  # as in its summary. None in an older sweep.
    invalid: bool = False  # one of them failed it
    overloaded: bool = False  # its backlog grew
    completion_rate: float | None = None  # at a rate: arrivals finished a second
    findings: list[dict[str, Any]] | None = None  # as in its summary. None in an older sweep.
    started: str | None = None  # as in its run.json. None in an older sweep.
    cautions: dict[str, str] = {}  # its report on `devices`, a `leak`, `recovery` and `outages`
    garbled: Garbled | None = None  # as in its summary

    def figure(self, key: str) -> float | None:
        """One of `figures`, or `user_speed`: the tokens/s that each user got."""
        if key == "user_speed":
            return user_speed(self.figures.get("tpot_p50"))
        return self.figures.get(key)

    def is_valid(self, key: str) -> bool:
        """Whether no problem makes that figure, or that metric, wrong."""
        metric = _RESTS_ON.get(key) or split_name(key)[0].key
        return not any(metric in one.get("affects", ()) for one in self.problems or ())


class Sizing(msgspec.Struct, kw_only=True):
    """What serves `--demand`, if it is spread evenly."""

    load: float
    replicas: int
    devices: int | None
    cost_per_hour: float | None


class Finding(msgspec.Struct, kw_only=True):
    lengths: str | None
    best: Load | None
    knee: Load | None
    ceiling: float | None = None  # requests a second, if some rate overloaded the server
    demand: Sizing | None = None


class Limit(Load, kw_only=True):
    """What limits the server at this load."""

    at: Literal["knee", "first_failure"]
    lengths: str | None
    finding: dict[str, Any] | None = None  # None if no cause was found
    seen_at: Load | None = None  # the step whose finding it is


class SweepFile(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    status: Literal["running", "complete", "interrupted"] = "running"
    parameter: Parameter
    search: bool
    loads: list[float]
    max_load: float
    spec: dict[str, Any]  # of every step, but for its load. A rule of `slo` may name a pair.
    steps: list[Step] = []
    lengths: list[str] = []
    by_lengths: list[Finding] = []
    best: Load | None = None  # with several lengths, the lowest of theirs
    knee: Load | None = None
    ceiling: float | None = None
    demand: Sizing | None = None
    limits: list[Limit] = []  # in the language of the latest report
    chats: bool = False  # then a rate, and the ceiling, are of chats and not of requests
    sessions: bool = False  # then those chats are all agents' sessions
    prompts_sha256: str | None = None  # of the data set, if it is one file

    def limiting_step(self) -> Step | None:
        """The one that failed at the lowest load above the best. Of one pair of lengths."""
        best = self.best.of(self.parameter) if self.best else 0
        failed = (one for one in self.steps if not one.passed and one.of(self.parameter) > best)
        return min(failed, key=lambda step: step.of(self.parameter), default=None)

    @property
    def passed(self) -> bool:
        met = self.best if self.spec["slo"] else all(step.passed for step in self.steps)
        return bool(met) and self.status == "complete"

    def in_order(self) -> list[Step]:
        return sorted(self.steps, key=lambda step: step.of(self.parameter))

    def marks(self, step: Step) -> list[str]:
        """What sets it apart, as the notes of `acceptance.csv` name it. Of one pair of lengths."""

        def is_at(load: Load | None) -> bool:
            at_load = load is not None and load.of(self.parameter) == step.of(self.parameter)
            return at_load and not step.confirmation

        above_best = (step.rate or 0) > ((self.best and self.best.rate) or 0)
        marks = {
            "best": is_at(self.best) and self.spec["slo"],
            "knee": is_at(self.knee),
            "second run": step.confirmation,
            "not trusted": not step.trusted,
            "invalid": step.invalid,
            "overloaded": step.overloaded,
            "too near the ceiling": step.passed and above_best and self.ceiling,
        }
        return [mark for mark, applies in marks.items() if applies]

    def parts(self) -> list["SweepFile"]:
        """A sweep of its own for each pair of lengths that was reached, with that pair's SLOs."""
        return [self.part(one) for one in self.by_lengths] or [self]

    def part(self, found: Finding) -> "SweepFile":
        return msgspec.structs.replace(
            self,
            spec=self.spec | {"slo": list(pairs.rules_for(self.spec["slo"], found.lengths))},
            steps=[step for step in self.steps if step.lengths == found.lengths],
            best=found.best,
            knee=found.knee,
            ceiling=found.ceiling,
            demand=found.demand,
            limits=[limit for limit in self.limits if limit.lengths == found.lengths],
        )


def read_sweep(folder: Path) -> SweepFile:
    return read_versioned(folder / SWEEP, SweepFile)


def _list_of(parse: v.Parser) -> v.Parser:
    return lambda value: tuple(dict.fromkeys(parse(one) for one in v.names(value)))


# fmt: off
@dataclass(frozen=True)
class Steps:
    concurrency: tuple[int, ...] = steps(
        "N,N", _list_of(v.whole(1, limits.CONCURRENCY)),
        "The concurrencies to run. One value is where a search starts, or a cap for rates.", ())
    rate: tuple[float, ...] = steps(
        "N,N", _list_of(_above_zero), "The rates to run. One value is where a search starts.", ())
    lengths: tuple[str, ...] = steps(
        "IN:OUT,IN:OUT", _list_of(pairs.parse_pair),
        "Do it all for each pair of synthetic lengths. For embeddings and rerank: IN,IN.", ())
    search: Parameter | None = steps(
        "WHAT", v.one_of("concurrency", "rate"),
        "Find the highest concurrency or rate that meets every --slo.")
    max_load: float = steps("N", _above_zero, "Where a search gives up.", float(_MOST_SEARCHED))
    demand: float | None = steps(
        "N", v.above_zero, "Say how many replicas and devices serve this many users, this "
        "concurrency or this rate within every --slo, and at what cost.")
# fmt: on


OPTIONS = declared(Steps) | {
    name: option for name, option in declared(Spec).items() if name not in declared(Steps)
}
OPTIONS["slo"] = replace(OPTIONS["slo"], parse=pairs.parse_slo)


@dataclass(frozen=True)
class Pace:
    """How long the work of one arrival takes, as far as is known."""

    reply_s: float = 0
    think_s: float = 0
    turns: float = 1
    sessions: bool = False  # of agents, which --requests then counts
    least_arrivals: float = 0  # for the smallest class of a mix

    @property
    def settling_s(self) -> float:
        chat_s = self.turns * self.reply_s + (self.turns - 1) * self.think_s
        return max(_REPLY_TIMES * self.reply_s, _CHAT_TIMES * chat_s)


_UNKNOWN = Pace()


@dataclass(frozen=True)
class SweepSpec:
    base: Spec
    parameter: Parameter
    loads: tuple[float, ...]
    search: bool
    max_load: float
    lengths: tuple[str, ...]
    demand: float | None
    slo: tuple[str, ...]  # a rule may name a pair of lengths

    def at(self, load: float, lengths: str | None, pace: Pace = _UNKNOWN) -> Spec:
        if self.parameter == "rate":
            spec = replace(self.base, rate=load)
        else:
            spec = replace(self.base, concurrency=int(load))
        if lengths:
            given, output = [*map(checked_lengths, lengths.split(":")), None][:2]
            spec = replace(spec, input_tokens=given, output_tokens=output)
        spec = replace(spec, slo=pairs.rules_for(self.slo, lengths))
        if spec.requests or spec.duration:
            return spec
        # The data set once, as in a single run, would take hours at a concurrency of 1.
        if spec.rate:
            for_arrivals = _LEAST_ARRIVALS / load if self.search and pace.reply_s else 0
            for_classes = pace.least_arrivals / load
            seconds = round(max(_SECONDS, pace.settling_s, for_arrivals, for_classes))
            return replace(spec, duration=seconds + spec.ramp_up)
        if pace.sessions:
            return replace(spec, requests=max(_SESSIONS_PER_SLOT * int(load), _LEAST_SESSIONS))
        in_ramp = load * spec.ramp_up / (pace.reply_s + pace.think_s) if pace.reply_s else 0
        for_classes = round(pace.least_arrivals * pace.turns)
        usual = max(_REQUESTS_PER_SLOT * int(load), _LEAST_REQUESTS, for_classes)
        return replace(spec, requests=usual + round(in_ramp / 2))


def longer(spec: Spec, pace: Pace) -> Spec:
    """For the confirming run. At a rate it lasts until the load has settled, whatever was given."""
    requests, duration = spec.requests, spec.duration
    if isinstance(requests, str):
        requests = int(requests.removesuffix("x")) * (spec.slots or 1)
    least_s = pace.settling_s if spec.rate else 0
    each = 1 if pace.sessions else pace.turns
    least_requests = round((least_s + spec.ramp_up / 2) * (spec.rate or 0) * each)
    return replace(
        spec,
        requests=requests and max(requests * _LONGER, least_requests),
        duration=duration and spec.ramp_up + max((duration - spec.ramp_up) * _LONGER, least_s),
    )


def build_sweep(options: Mapping[str, Any]) -> SweepSpec:
    own = declared(Steps)
    asked = build(Steps, {name: value for name, value in options.items() if name in own})
    parameter, lists = _loads(asked)
    first = {name: loads[0] for name, loads in lists.items() if loads}
    rest = {name: value for name, value in options.items() if name not in own}
    base = build(Spec, rest | first | {"slo": None})  # each step gets those of its lengths
    slo = OPTIONS["slo"].read("slo", rest.get("slo", ()))
    slo = pairs.parse_slo((*slo, *base.slo))  # with those of its classes
    _check_lengths(asked.lengths, base)
    pairs.check_pairs(slo, asked.lengths)
    if (asked.search or asked.demand) and not slo:
        raise BadInput(
            tr(
                "{flag} needs an --slo to meet, such as --slo 'ttft_p99<500ms'.",
                flag=flag("search" if asked.search else "demand"),
            )
        )
    loads = lists[parameter]
    most = asked.max_load if parameter == "rate" else min(int(asked.max_load), limits.CONCURRENCY)
    if asked.search and most < loads[0]:
        name = parameter_words(parameter)
        raise BadInput(
            tr("--max-load is below the first {name}, {load:g}.", name=name, load=loads[0])
        )
    return SweepSpec(
        base, parameter, loads, bool(asked.search), most, asked.lengths, asked.demand, slo
    )


def parameter_words(parameter: Parameter) -> str:
    return (tr("Rate") if parameter == "rate" else tr("Concurrency")).lower()


def _loads(asked: Steps) -> tuple[Parameter, dict[Parameter, tuple[float, ...]]]:
    """What is swept, and the values of that and of the other."""
    lists: dict[Parameter, tuple[float, ...]] = {
        "rate": asked.rate,
        "concurrency": asked.concurrency,
    }
    several = [name for name, loads in lists.items() if len(loads) > 1]
    if len(several) > 1:
        raise BadInput(tr("Give a list as --concurrency or as --rate, not as both."))
    if several and asked.search:
        listed = flag(several[0])
        raise BadInput(
            tr("--search takes no list: one value of {flag} is where it starts.", flag=listed)
        )
    parameter = asked.search or next(iter(several or (name for name in lists if lists[name])), None)
    if parameter is None and asked.lengths:
        parameter, lists["concurrency"] = "concurrency", (DEFAULT_CONCURRENCY,)
    if parameter is None:
        raise BadInput(tr("Give the loads, such as --concurrency 1,8,64, or --search concurrency."))
    lists[parameter] = lists[parameter] or (1,)
    return parameter, lists


def _check_lengths(lengths: tuple[str, ...], base: Spec) -> None:
    if lengths and base.classes:
        raise BadInput(tr("--lengths cannot apply to a mix, whose classes have their own."))
    if lengths and (base.input_tokens or base.output_tokens):
        raise BadInput(tr("--lengths takes the place of --input-tokens and --output-tokens."))
    if unfit := [one for one in lengths if (":" in one) != base.generates]:
        inputs = tr("input tokens for {protocol}, such as 128,256", protocol=base.wire)
        wanted = pairs.pairs_wanted() if base.generates else inputs
        raise BadInput(
            tr("--lengths takes {wanted}, not '{given}'.", wanted=wanted, given=unfit[0])
        )
