"""What a run will send: its prompts, their order and their times. No network is touched here."""

import random
import secrets
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, repeat, takewhile
from pathlib import Path
from typing import Any

from msgspec import structs

from benchclient.base.language import tr
from benchclient.errors import BadInput
from benchclient.options.distributions import LONGEST, parse_lengths, parse_times
from benchclient.options.option import flag
from benchclient.options.spec import DEFAULT_MAX_TOKENS, Spec
from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Generation
from benchclient.protocols.request import Request, TokenIds
from benchclient.protocols.sampling import reply_limit_in
from benchclient.runner.agents import Sessions, check_sessions
from benchclient.runner.arrivals import Users, due_times, replayed_times, staggered
from benchclient.runner.dataset import filler_for, load_workload, read_adapters, refuse
from benchclient.runner.drops import Drops
from benchclient.store.manifest import ServerInfo
from benchclient.store.metrics import BATCHED
from benchclient.worker.follow_up import Conversation
from benchclient.worker.messages import Job
from benchclient.workloads.batches import batched
from benchclient.workloads.images import count_images, with_images
from benchclient.workloads.items import Workload, positions
from benchclient.workloads.needle import NeedleItems
from benchclient.workloads.prefixes import cold, identity, primers, salted, warmup_request
from benchclient.workloads.sessions import SessionItems
from benchclient.workloads.synthetic import ENDLESS, Filler, SyntheticItems, Tokenizer

_WARMUP_TOKENS = 16
_LEAST_WARMUP = 10
_SYNTHETIC_WAVES, _LEAST_SYNTHETIC = 10, 100  # there is no "data set once" for these
_CHATS_A_SLOT = 3
_IMAGE_SURVEY = 1000  # prompts
_ARRIVALS_A_CLASS = 10
# An open loop's need is unknown beforehand. It starts with two seconds' worth of connections.
_SECONDS_OF_CONNECTIONS, _MOST_OPENED = 2, 512
_LOWEST_RATE, _HIGHEST_TIMED_RATE = 1e-7, 100_000


@dataclass(frozen=True)
class Plan:
    spec: Spec
    workload: Workload
    adapters: dict[int, str]
    tokenizer: Tokenizer | None
    filler: Filler
    start: int = 0  # how many prompts of the order earlier runs have taken
    machines: tuple[str, ...] = ()  # of the cluster, where earlier runs have settled which
    arrival_seed: int | None = None  # in place of --seed, where a sweep has chosen the arrivals
    other_lengths_follow: bool = False  # in a sweep, which goes on if these are refused
    server: ServerInfo | None = None  # once it is known. Sessions end at its limits.
    # Not passed on by `replace`, so every run of a series has its own.
    salt: str = field(init=False, default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        if (rate := self.rate) is None:
            return
        pace = flag("rate" if self.spec.rate else "time_scale")
        if rate < _LOWEST_RATE:
            raise BadInput(
                tr(
                    "{pace} gives {rate:g} requests/s, so the second request would be months away. "
                    "Raise it.",
                    pace=pace,
                    rate=rate,
                )
            )
        # Every request that falls due is accounted for, sent or not.
        if rate > _HIGHEST_TIMED_RATE and (self.requests or ENDLESS) > LONGEST:
            raise BadInput(
                tr(
                    "{pace} gives {rate:g} requests/s, and the limit is {most:,}. Lower it, or use "
                    "--concurrency alone to send as fast as the server answers.",
                    pace=pace,
                    rate=rate,
                    most=_HIGHEST_TIMED_RATE,
                )
            )

    @property
    def parts(self) -> dict[str, "Plan"]:
        """The plans that make its requests, by class. Only a weighted mix has more than itself."""
        return {"": self}

    @property
    def shares(self) -> dict[str, float]:
        """Of its arrivals, by class."""
        return {}

    @property
    def enough_arrivals(self) -> float:
        """For its smallest class to be judged."""
        return _ARRIVALS_A_CLASS / min(self.shares.values()) if self.shares else 0

    @property
    def synthetic(self) -> SyntheticItems | None:
        """The items, if they are synthetic or a trace's."""
        return self.workload.items if isinstance(self.workload.items, SyntheticItems) else None

    @cached_property
    def sessions(self) -> Sessions | None:
        if not isinstance(items := self.workload.items, SessionItems):
            return None
        return Sessions(self.spec, items, self.start, self.server or ServerInfo())

    @property
    def needles(self) -> bool:
        """They are made to a length as synthetic prompts are, but their answers matter."""
        return isinstance(self.workload.items, NeedleItems)

    @property
    def replays(self) -> bool:
        """Whether a trace's or a log's own times set the pace."""
        return not self.spec.rate and self._recorded_s(0) is not None

    def _recorded_s(self, position: int) -> float | None:
        if self.workload.log:
            return self.workload.log.times[position]
        return self.synthetic.outline(position).due_s if self.synthetic else None

    @property
    def rate(self) -> float | None:
        """On average. None in a closed loop."""
        if not self.replays:
            return self.spec.rate
        size = len(self.workload.items)
        return size / (self._recorded_s(size - 1) or 1) * self.spec.time_scale

    @property
    def slots(self) -> int | None:
        return self.spec.concurrency if self.replays else self.spec.slots

    @property
    def cache(self) -> str:
        """Synthetic prompts default to `--cache cold`, unless they share a prefix."""
        if self.sessions:  # each play has a marker of its own anyway
            return self.spec.cache or "natural"
        unshared = self.synthetic is not None and not self.synthetic.outline(0).shared
        return self.spec.cache or ("cold" if unshared and not self.needles else "natural")

    @property
    def ignore_eos(self) -> bool:
        """Reply lengths imply it. So do synthetic prompts, unless --extra-body takes it out."""
        is_trace = self.synthetic and self.synthetic.outline(0).output_tokens
        random_words = self.synthetic and not self.needles
        by_default = random_words and self.spec.extra_body.get("ignore_eos", True)
        implied = (self.spec.output_tokens or is_trace or by_default) and not self.spec.guide
        return self.spec.generates and bool(self.spec.ignore_eos or implied)

    @property
    def reply_limit(self) -> int | None:
        """For a prompt with no length of its own. Replies that are kept may fill the context."""
        unlimited = self.workload.verbatim or self.workload.log or not self.spec.generates
        return self.spec.max_tokens or (None if unlimited else DEFAULT_MAX_TOKENS)

    @property
    def turns(self) -> float:
        """Of a conversation, on average."""
        if self.sessions:
            return self.sessions.mean_calls
        size, drawn = len(self.workload.items), self.spec.chat_turns
        return drawn.mean if drawn else (self.workload.requests or size) / size

    @property
    def think_s(self) -> float:
        """Between two turns, on average."""
        return (
            self.sessions.mean_pause_s if self.sessions else parse_times(self.spec.think_time).mean
        )

    @property
    def users(self) -> Users | None:
        """The slots of a closed loop, if they think."""
        if self.rate or not self.slots or not self.spec.think_time or self.sessions:
            return None
        users = min(self.slots, self.requests or self.slots)
        return staggered(self.spec, users, self.turns, self.requests, self._time_seed)

    @property
    def _time_seed(self) -> int:
        return self.spec.seed if self.arrival_seed is None else self.arrival_seed

    def in_force(self) -> dict[str, Any]:
        """The options as they are stored, with the choices that the data set made."""
        chosen = {"concurrency": self.slots, "cache": self.cache, "ignore_eos": self.ignore_eos}
        sent = map(self.item, self.distinct_positions(1 if self.synthetic else ENDLESS))
        own_lengths = self.spec.output_tokens or all(one.max_tokens for one in sent)
        chosen["max_tokens"] = self.spec.max_tokens if own_lengths else self.reply_limit
        if not self.spec.generates and self.workload.kind not in BATCHED:
            chosen["batch"] = self.spec.batch or 1
        if self.sessions:
            chosen["max_context"] = self.sessions.shortened_to or self.spec.max_context
        return self.spec.stored() | chosen

    @property
    def requests(self) -> int | None:
        """None when only `--duration` ends the run."""
        if self.sessions:
            return self.sessions.requests
        asked, size = self.spec.requests, len(self.workload.items)
        if isinstance(asked, str):
            return min(int(asked.removesuffix("x")) * (self.spec.slots or 1), ENDLESS)
        if asked or self.spec.duration:
            return asked
        if size == ENDLESS and not self.needles:
            return self._usual_requests
        return self.workload.requests or size

    @property
    def _usual_requests(self) -> int:
        waves = max(_SYNTHETIC_WAVES, round(_CHATS_A_SLOT * self.turns))
        return max(waves * (self.slots or 0), _LEAST_SYNTHETIC)

    @property
    def connections(self) -> int:
        wanted = [self.slots, self.requests]
        if self.rate:
            ahead = int(min(self.rate * _SECONDS_OF_CONNECTIONS, _MOST_OPENED))
            wanted.append(ahead + self.spec.burst)
        return min(number for number in wanted if number)

    @property
    def warmups(self) -> int:
        asked = self.spec.warmup
        if asked is None and self.needles:  # each may take minutes
            return len(self.spec.url)
        return max(self.connections, len(self.spec.url), _LEAST_WARMUP) if asked is None else asked

    def positions(self) -> Iterator[int]:
        if self.sessions:
            return self.sessions.positions()
        seed = None if self.spec.no_shuffle or self.workload.in_order else self.spec.seed
        return positions(len(self.workload.items), seed, self.start)

    def distinct_positions(self, most: int) -> Iterator[int]:
        """Of the prompts that will be sent, but none twice."""
        return islice(self.positions(), min(self.requests or most, most, len(self.workload.items)))

    def item(self, position: int) -> Request:
        return self._with_model(self.workload.items[position], position)

    def _with_model(self, item: Request, position: int) -> Request:
        adapter = self.adapters.get(position, self.spec.model if item.recorded else None)
        return item if adapter is None else structs.replace(item, model=adapter)

    def max_tokens(self, position: int, own: int | None) -> int | None:
        """`--output-tokens`, else the row's own. `--max-tokens`, if given, caps a trace or log."""
        if own and self.spec.output_tokens is None:
            capped = self.synthetic or self.workload.log
            return min(own, self.spec.max_tokens or own) if capped else own
        if self.spec.output_tokens is None:
            return self.reply_limit
        lengths = parse_lengths(self.spec.output_tokens)
        drawn = lengths.draw_for(f"output {self.spec.seed} {position}")
        return min(drawn, self.spec.max_tokens or drawn)

    def without_images(self) -> "Plan":
        """For counting its jobs, which is then much quicker."""
        classes = {
            name: {key: one for key, one in table.items() if key not in ("images", "image_size")}
            for name, table in self.spec.classes.items()
        }
        return replace(self, spec=replace(self.spec, images=None, image_size=None, classes=classes))

    def _with_images(self, request: Request) -> Request:
        if not (count := self.spec.images):
            return request
        size = self.spec.image_sides
        request = structs.replace(request, identity=f"{identity(request)} {count} {size}")
        return with_images(request, count, size)

    @property
    def sends_images(self) -> bool:
        """As far as its first prompts show."""
        has_chats = self.workload.first_conversation or self.workload.log
        if self.spec.images or self.synthetic or not has_chats:
            return bool(self.spec.images)
        items = map(self.item, self.distinct_positions(_IMAGE_SURVEY))
        return any(count_images([*chain(one.messages, *one.turns)]) for one in items)

    def _due_times(self) -> Iterator[float | None]:
        spec = self.spec
        if spec.rate:
            return due_times(spec.rate, spec.arrival, spec.burst, spec.ramp_up, self._time_seed)
        if self.replays:
            times = array("d", (self._recorded_s(n) or 0 for n in range(len(self.workload.items))))
            return replayed_times(times, self.start, spec.time_scale)
        return repeat(None)

    def arrivals(self) -> int:
        """How many are due within `--duration`."""
        dues = islice(self._due_times(), self.sessions.count if self.sessions else self.requests)
        end = self.spec.duration or 0
        return sum(1 for _ in takewhile(lambda due: due is not None and due < end, dues))

    def measured(self) -> Iterator[Job]:
        jobs = self.sessions.jobs(self._due_times(), self.salt) if self.sessions else self._jobs()
        for job in jobs:
            if self.spec.session_header:
                job.header = f"{self.spec.session_header}: {self.salt}-{job.seq}"
            yield job

    @property
    def _drawn_by_workers(self) -> SyntheticItems | None:
        """In a cluster the coordinator is the limit, so it leaves the words that it never reads."""
        spec, items = self.spec, self.workload.items
        reads_them = self.tokenizer or spec.images or spec.keep_going or self.cache != "cold"
        if spec.cluster and not reads_them and type(self.filler) is Filler:
            return items if type(items) is SyntheticItems else None
        return None

    def _jobs(self) -> Iterator[Job]:
        """A conversation is one job, and each of its turns a request with its own `seq`."""
        spec, seq, most, is_cold = self.spec, 0, self.requests or ENDLESS, self.cache == "cold"
        chats = self.turns > 1 or spec.think_time  # then one of a single turn is a chat too
        think, rng = parse_times(spec.think_time), random.Random(f"think {self._time_seed}")
        drops = Drops(spec.cancel, most, self.ignore_eos, f"{spec.seed} {self.start}")
        drawn_by_workers, more_words = self._drawn_by_workers, None
        for position, due in zip(self.positions(), self._due_times(), strict=False):
            if seq >= most or (due is not None and spec.duration and due >= spec.duration):
                return
            if drawn_by_workers:
                request, more_words = drawn_by_workers.begun(position)
                request = self._with_model(request, position)
            else:
                request = self.item(position)
            if is_cold:
                request = cold(request, self.salt, seq, self.filler)
            elif spec.prefix_tokens:  # only the prefix may be in the cache from an earlier run
                request = salted(request, self.salt, seq, self.filler, spec.prefix_tokens)
            request = self._with_images(request)
            limit = self.max_tokens(position, request.max_tokens)
            job = Job(seq, structs.replace(request, max_tokens=limit), due, more_words=more_words)
            if request.turns or chats:
                turns = min(1 + len(request.turns), most - seq)
                job.follow_up = Conversation([think.draw_real(rng) for _ in range(turns)])
            if spec.cancel:
                limit = reply_limit_in(spec.extra_body) or limit
                job.drop_after = tuple(drops.next_point(limit) for _ in range(job.requests))
            yield job
            seq += job.requests

    def warmup(self, whole_replies: bool = False) -> Iterator[Job]:
        limit = self.reply_limit or (_WARMUP_TOKENS if self.workload.log else None)
        limit = limit and min(limit, _WARMUP_TOKENS)
        for seq, position in enumerate(islice(self.positions(), self.warmups)):
            item = self.item(0 if self.needles else position)  # the first is of the shortest
            limit = self.max_tokens(position, item.max_tokens) if whole_replies else limit
            request = self._with_images(warmup_request(item, self.start + seq))
            yield Job(seq, structs.replace(request, max_tokens=limit))

    def primers(self) -> list[Request]:
        groups = 2 * self.spec.prefix_groups if len(self.workload.items) == ENDLESS else ENDLESS
        return primers(map(self.item, self.distinct_positions(groups)))

    def route(self, generation: Generation) -> str:
        protocol = PROTOCOLS[self.spec.wire]
        return (protocol.token_route if self.sends_ids else None) or protocol.route(generation)

    @property
    def sends_ids(self) -> bool:
        return isinstance(self.workload.items[0].inputs[0], TokenIds)


def make_plan(spec: Spec) -> Plan:
    if spec.classes or spec.class_column:
        from benchclient.runner.mix import plan_with_classes  # which is made of plans

        return plan_with_classes(spec)
    if spec.dataset is None and spec.input_tokens is None and spec.text is None:
        raise BadInput(
            tr("Give the prompts as --dataset: a folder, a file, `sample` or `synthetic`.")
        )
    if spec.cancel and spec.no_stream:
        raise BadInput(
            tr("--cancel drops a reply after its first tokens, and with --no-stream none come.")
        )
    tokenizer = Tokenizer(spec.tokenizer) if spec.tokenizer else None
    filler = filler_for(spec, tokenizer)
    workload = load_workload(spec, filler)
    if not spec.generates and isinstance(workload.items, SessionItems):
        raise BadInput(tr("An agent's session needs a protocol that generates text."))
    if not spec.generates:
        seed = None if spec.no_shuffle else spec.seed
        workload = batched(workload, spec.batch, spec.kind == "rerank", seed)
    adapters = read_adapters(Path(spec.adapters), len(workload.items)) if spec.adapters else {}
    if spec.max_tokens and spec.max_tokens < parse_lengths(spec.output_tokens or 1).least:
        raise BadInput(
            tr(
                "--max-tokens is below every reply length of {output_tokens}.",
                output_tokens=spec.output_tokens,
            )
        )
    if spec.output_tokens and reply_limit_in(spec.extra_body) not in (None, spec.output_tokens):
        raise BadInput(
            tr("--extra-body sets another reply length than --output-tokens. Take it out.")
        )
    plan = Plan(spec, workload, adapters, tokenizer, filler)
    if spec.images and workload.items[0].token_ids:
        raise BadInput(tr("--images cannot be added to prompts of token ids."))
    check_sessions(spec, workload)
    if plan.sessions:
        return plan
    if not plan.replays:
        refuse(spec, ("time_scale",), tr("a trace that is replayed on its own times"))
    else:
        refuse(
            spec, ("ramp_up",), tr("a fixed concurrency or a --rate, not to a trace's own times")
        )
    if not workload.first_conversation and not spec.chat_turns:
        refuse(
            spec,
            ("think_time",),
            tr("conversations: give --turns")
            if workload.kind == "synthetic"
            else tr("conversations"),
        )
    if plan.synthetic and plan.synthetic.outline(0).output_tokens:
        refuse(spec, ("output_tokens",), tr("prompts with no reply length of their own"))
    return plan
