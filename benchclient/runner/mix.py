"""Plans with several classes of traffic: drawn by their weights, or named by a file's rows."""

import heapq
import math
import random
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any

from benchclient.base.language import enumerated, tr
from benchclient.errors import BadInput
from benchclient.options.classes import (
    LIMITS,
    check_class_names,
    class_options,
    naming_class,
    spec_of_class,
)
from benchclient.options.option import defaults, flag
from benchclient.options.slo import class_key, parse_rule
from benchclient.options.spec import Spec
from benchclient.protocols.base import Generation
from benchclient.runner.arrivals import Users, staggered
from benchclient.runner.plan import Plan, make_plan
from benchclient.worker.follow_up import Conversation
from benchclient.worker.messages import Job
from benchclient.workloads.items import Workload
from benchclient.workloads.options import Selected
from benchclient.workloads.rows import read_rows, show
from benchclient.workloads.synthetic import ENDLESS
from benchclient.workloads.tables import Hints, fold

_LEAST_WARMUP = 3  # of a class, so that one refused prompt does not end the run


@dataclass(frozen=True)
class Mix(Plan):
    """Each class has a whole plan of its own. The mix only decides whose job goes next, and when.

    A weight is a share of the arrivals: of single requests, and of whole chats or sessions.
    """

    loaded: Mapping[str, Plan] = field(default_factory=dict)

    @cached_property
    def shares(self) -> dict[str, float]:
        return _shares({name: table["weight"] for name, table in self.spec.classes.items()})

    @cached_property
    def parts(self) -> dict[str, Plan]:
        """Made from the present spec, which a sweep changes from step to step."""
        parts = {}
        for name, share in self.shares.items():
            own = self.loaded[name]
            each = 1 if own.sessions else own.turns  # --requests counts a plan's sessions whole
            requests = self.requests and math.ceil(self.requests / self.turns * share * each)
            warmups = self.warmups and max(
                math.ceil(self.warmups * share), _LEAST_WARMUP * len(self.spec.url)
            )
            parts[name] = replace(
                own,
                spec=replace(spec_of_class(self.spec, name), requests=requests, warmup=warmups),
                start=math.ceil(self.start * share),
                arrival_seed=self.arrival_seed,
                server=self.server,
            )
        return parts

    @property
    def turns(self) -> float:
        return sum(share * self.loaded[name].turns for name, share in self.shares.items())

    @property
    def requests(self) -> int | None:
        if self.spec.requests or self.spec.duration:
            return super().requests
        return max(self._usual_requests, round(self.enough_arrivals * self.turns))

    @property
    def think_s(self) -> float:
        own = ((self.loaded[name], share) for name, share in self.shares.items())
        return sum(plan.think_s * plan.turns * share for plan, share in own) / self.turns

    @property
    def users(self) -> Users | None:
        # Leaving out the time in which users start would cut sessions in two.
        has_sessions = any(one.sessions for one in self.loaded.values())
        if self.rate or not self.slots or not self.think_s or has_sessions:
            return None
        users = min(self.slots, self.requests or self.slots)
        spec = replace(self.spec, think_time=self.think_s)
        return staggered(spec, users, self.turns, self.requests, self._time_seed)

    def in_force(self) -> dict[str, Any]:
        return self.spec.stored()

    def _order(self) -> Iterator[str]:
        """Each class gets one turn, at a random moment, in each stretch that its share fills.

        So the shares hold in a short run too, and yet no class keeps to one replica.
        """

        def turns(name: str, share: float) -> Iterator[tuple[float, str]]:
            rng = random.Random(f"class {self.spec.seed} {name}")
            return (((number + rng.random()) / share, name) for number in count())

        merged = heapq.merge(*(turns(name, share) for name, share in self.shares.items()))
        return (name for _, name in merged)

    def measured(self) -> Iterator[Job]:
        streams: dict[str, Iterator[Job]] = {}
        for name, part in self.parts.items():
            # A first job can be slow to make, so each is made before the clock starts.
            jobs = _jobs(part, ENDLESS)
            streams[name] = chain([next(jobs)], jobs)
        seq, most, taken = 0, self.requests or ENDLESS, Counter[str]()
        end, has_users = self.spec.duration or math.inf, self.users is not None
        for name, due in zip(self._order(), self._due_times(), strict=False):
            if seq >= most or (due or 0) >= end:
                return
            job = next(streams[name])
            # Its own plan knows how to cut a chat short. A session is played whole.
            if job.requests > most - seq and not self.parts[name].sessions:
                job = next(_jobs(self.parts[name], most - seq, skipped=taken[name]))
            if has_users and not job.follow_up:  # so it counts as a user's, while they start
                job.follow_up = Conversation([0])
            job.seq, job.due_s, job.class_name = seq, due, name
            yield job
            taken[name] += 1
            seq += job.requests

    def arrivals(self) -> int:
        if self.rate and self.requests and self.spec.duration:  # either may end the run
            return sum(1 for _ in self.without_images().measured())
        return super().arrivals()

    def route(self, generation: Generation) -> str:
        return next(iter(self.parts.values())).route(generation)


def _jobs(part: Plan, most: int, skipped: int = 0) -> Iterator[Job]:
    spec = replace(part.spec, requests=most, duration=None)
    return replace(part, spec=spec, start=part.start + skipped).measured()


@dataclass(frozen=True)
class ClassedRows(Plan):
    """`--class-column`: the file is sent as it would be without, and each job is told its class."""

    classes: Mapping[str, str] = field(default_factory=dict)  # by the id of a row

    @cached_property
    def shares(self) -> dict[str, float]:
        return _shares(Counter(self.classes.values()))

    def measured(self) -> Iterator[Job]:
        for job in super().measured():
            job.class_name = self.classes[job.request.id]
            yield job


def _shares(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def plan_with_classes(spec: Spec) -> Plan:
    plan = _classed_rows(spec) if spec.class_column else _mix(spec)
    keys = set(map(class_key, plan.shares))
    ruled = (rule.class_name for rule in map(parse_rule, spec.slo) if rule.class_name)
    unknown = [name for name in spec.classes if name not in plan.shares]
    if unknown := unknown + [name for name in ruled if name not in keys]:
        raise BadInput(
            tr(
                "There is no class '{name}'. The run has: {names}.",
                name=unknown[0],
                names=enumerated(plan.shares),
            )
        )
    return plan


def _mix(spec: Spec) -> Mix:
    for key in set(class_options()).difference(LIMITS):
        is_given = getattr(spec, key) != defaults(Spec)[key]
        if is_given and all(key in table for table in spec.classes.values()):
            raise BadInput(
                tr("{flag} would have no effect, as every class sets its own.", flag=flag(key))
            )
    loaded = {}
    for name in spec.classes:
        with naming_class(name):
            # That header is for the whole run, and harmless to a class that has no sessions.
            loaded[name] = make_plan(replace(spec_of_class(spec, name), session_header=None))
            if loaded[name].replays:
                raise BadInput(
                    tr(
                        "A mix cannot keep a trace's own times. Give --rate, which replaces them, "
                        "or put the traffic in one file and give --class-column."
                    )
                )
    shares = _shares({name: table["weight"] for name, table in spec.classes.items()})
    # As many arrivals as it takes for some class to run out of prompts.
    size = min(ENDLESS, *(int(len(loaded[name].workload.items) / shares[name]) for name in shares))
    first = next(iter(loaded.values()))
    # Trial requests, as after an outage, are modelled on these.
    items = Selected(lambda _: first.item(next(first.positions())), range(size))
    workload = Workload("mix", enumerated(loaded), items, in_order=True)
    return Mix(spec, workload, {}, first.tokenizer, first.filler, loaded=loaded)


def _classed_rows(spec: Spec) -> ClassedRows:
    plan = make_plan(replace(spec, classes={}, class_column=None, slo=()))
    path, column = Path(plan.workload.source), spec.class_column or ""
    unfit = BadInput(tr("--class-column needs one file in which each row is one request or chat."))
    if len(plan.workload.items) == ENDLESS or not path.is_file():
        raise unfit
    outline = plan.synthetic.outline if plan.synthetic else plan.workload.items.__getitem__
    sent = {outline(position).id for position in range(len(plan.workload.items))}
    classes = {}
    for row in read_rows(path, [], Hints(spec.sheet, (column,))):
        if row.id in sent:
            if not (name := row.label(fold(column))):
                found = show(row.get(fold(column))) if row.key(fold(column)) else row.only()
                raise row.wrong(found, tr("the name of a class in `{column}`", column=column))
            if len(row.fields) == 1:  # that column would be the prompt too
                raise row.wrong(row.only(), tr("a prompt"))
            classes[row.id] = unicodedata.normalize("NFKC", name)
    if len(classes) < len(sent):
        raise unfit
    check_class_names(sorted(set(classes.values())))
    return ClassedRows(
        spec, plan.workload, plan.adapters, plan.tokenizer, plan.filler, classes=classes
    )
