"""Recorded sessions: WEKA's coding agents, and Bailian's chats."""

import math
import operator
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, count
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from benchclient.base.language import phrase, tr
from benchclient.base.text import listing, one_line
from benchclient.errors import BadInput
from benchclient.options.distributions import LONGEST
from benchclient.workloads.collect import DatasetType, one_file, rows_of, source_of
from benchclient.workloads.items import Workload
from benchclient.workloads.options import Options
from benchclient.workloads.rows import Row, in_key, show
from benchclient.workloads.sessions import Session, SessionItems, Step
from benchclient.workloads.traces import BAILIAN_BLOCK, bailian_row

_FLAGS = ("rows", "time_scale", "max_pause", "max_context")
_LATEST = 1e10  # seconds: a time since 1970 fits, and an infinite one does not

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=_LATEST)]
_Tokens = Annotated[int, msgspec.Meta(ge=0, lt=LONGEST)]


class _Entry(msgspec.Struct):
    """A call, or a sub-agent with entries of its own."""

    type: Literal["n", "s", "subagent"]
    t: _Seconds
    input: _Tokens | None = msgspec.field(name="in", default=None)
    out: _Tokens | None = None
    hash_ids: list[int] | None = None  # a table has every key, so some are null
    model: str | None = None
    api_time: _Seconds | None = None
    think_time: Annotated[float, msgspec.Meta(ge=-_LATEST, le=_LATEST)] | None = None
    status: str | None = None
    requests: "list[_Entry] | None" = None


class _Weka(msgspec.Struct):
    requests: Annotated[list[_Entry], msgspec.Meta(min_length=1)]
    block_size: Annotated[int, msgspec.Meta(ge=1)]
    hash_id_scope: Literal["local"] | None = None


class _Steps:
    """Collects a session's calls, and finds what each shares with the earlier ones."""

    def __init__(self, block_size: int) -> None:
        self.steps: list[Step] = []
        self._size = block_size
        self._sorted: list[tuple[Sequence[object], int]] = []  # each call's blocks and number

    def add(
        self,
        tokens: tuple[int, int],
        blocks: Sequence[object],
        after: Sequence[int],
        pause_s: float,
        agent: int = 0,
    ) -> int:
        number, (prompt, reply) = len(self.steps), tokens
        blocks = blocks[: prompt // self._size]  # a cache keeps only full ones
        # In sorted order, the call with the longest common opening is a neighbour.
        place = bisect_left(self._sorted, (blocks, number))
        neighbours = self._sorted[max(place - 1, 0) : place + 1]
        shared, base = max(((_common(blocks, own), n) for own, n in neighbours), default=(0, 0))
        self._sorted.insert(place, (blocks, number))
        step = Step(
            max(prompt, 1),
            max(reply, 1),
            base if shared else None,
            shared * self._size,
            after,
            round(max(pause_s, 0), 6),
            agent,
        )
        self.steps.append(step)
        return number


def _common(one: Sequence[object], other: Sequence[object]) -> int:
    differing = compress(count(), map(operator.ne, one, other))
    return next(differing, min(len(one), len(other)))


class _Awaited(NamedTuple):
    """What an agent's next call waits for, and when the last of that ended in the recording."""

    calls: list[int]
    ended: float


class _WekaReader:
    def __init__(self, row: Row, seen: Counter[str], models: set[str]) -> None:
        self._row, self._seen, self._models = row, seen, models
        try:
            self._trace = msgspec.convert(row.fields, _Weka, strict=False)
        except (msgspec.ValidationError, RecursionError) as error:
            raise BadInput(
                tr("{row} is not a WEKA session: {error}.", row=row, error=one_line(str(error)))
            ) from None
        self._steps, self._agents = _Steps(self._trace.block_size), count(1)

    def session(self) -> Session:
        entries = self._trace.requests
        self._read(entries, 0, 0, _Awaited([], entries[0].t), "$")
        if not self._steps.steps:
            raise self._row.wrong(tr("a session with no calls"), tr("at least one"))
        return Session(self._row.id, self._steps.steps)

    def _read(
        self, entries: list[_Entry], agent: int, offset: float, last: _Awaited, path: str
    ) -> _Awaited:
        """One agent's entries, which begin after `last`. Returns what marks its end."""
        awaited, timed = last, True
        for place, entry in enumerate(entries):
            at, where = offset + entry.t, f"{path}.requests[{place}]"
            if entry.type == "subagent":
                # Older files count a sub-agent's times from its start.
                own = entry.requests or []
                inner = at if own and own[0].t < entry.t else offset
                end = self._read(own, next(self._agents), inner, last, where)
                if entry.status != "async_launched":
                    calls = list(dict.fromkeys(awaited.calls + end.calls))
                    awaited = _Awaited(calls, max(awaited.ended, end.ended))
                continue
            pause = at - awaited.ended
            if not timed and entry.think_time is not None:
                pause = entry.think_time
            elif not timed:
                self._seen["untimed"] += 1
            tokens = self._tokens(entry, where)
            number = self._steps.add(tokens, entry.hash_ids or [], awaited.calls, pause, agent)
            awaited = last = _Awaited([number], at + (entry.api_time or 0))
            timed = entry.api_time is not None
        return awaited

    def _tokens(self, call: _Entry, where: str) -> tuple[int, int]:
        if call.input is None or call.out is None:
            raise self._row.wrong(
                tr("a call without `in` or `out` at `{where}`", where=where), tr("both")
            )
        size, ids = self._trace.block_size, len(call.hash_ids or [])
        if ids and not call.input // size <= ids <= math.ceil(call.input / size):
            raise self._row.wrong(
                tr(
                    "{count:,} `hash_ids` for {tokens:,} tokens at `{where}`",
                    count=ids,
                    tokens=call.input,
                    where=where,
                ),
                tr("one for every {size} tokens, as `block_size` says", size=size),
            )
        self._seen["empty"] += not (call.input and call.out)
        self._seen["no_blocks"] += not ids and call.input >= size
        self._models.update(filter(None, [call.model]))
        return call.input, call.out


def _notes(seen: Counter[str]) -> Iterator[str]:
    if number := seen["empty"]:
        yield tr("Calls with 0 tokens in or out, which are given 1: {count:,}.", count=number)
    if number := seen["no_blocks"]:
        yield tr("Calls with no `hash_ids`, which share nothing: {count:,}.", count=number)
    if number := seen["untimed"]:
        yield tr(
            "Pauses that include the recorded server's time, which the trace does not give: "
            "{count:,}.",
            count=number,
        )
    if number := seen["orphans"]:
        yield tr(
            "Rows whose parent is not in the file, which begin a chat: {count:,}.", count=number
        )


def _workload(kind: str, files: Sequence[Path], found: list[Session], options: Options) -> Workload:
    source = source_of(files)
    if options.rows:
        options.rows.check(len(found), source, options.notes)
        found = [one for number, one in enumerate(found) if number in options.rows]
    items = SessionItems(len(found), found.__getitem__, options.filler, options.seed)
    return Workload(kind, source, items)


def _load_weka(files: Sequence[Path], options: Options) -> Workload:
    seen, models = Counter[str](), set[str]()
    found: list[Session] = []
    for file in files:
        own = [_WekaReader(row, seen, models).session() for row in rows_of([file], options)]
        if not own:
            raise BadInput(
                tr("{path} holds no prompts: it is empty, or its first row is.", path=file)
            )
        found += own
    options.notes.extend(_notes(seen))
    if len(models) > 1:
        names = one_line(listing(sorted(models)))
        options.notes.append(
            tr("The trace names several models ({names}). Every call goes to one.", names=names)
        )
    return _workload("weka", files, found, options)


def _chat_id(row: Row, key: str) -> str:
    value = row.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str) or value == "":
        raise row.wrong(in_key(value, key), tr("the number of a chat"))
    return str(value).strip()


def _load_bailian(files: Sequence[Path], options: Options) -> Workload:
    path, seen, turns = one_file(files), Counter[str](), {}
    for row in rows_of([path], options):
        own, parent = _chat_id(row, "chat_id"), _chat_id(row, "parent_chat_id")
        if own in turns:
            raise row.wrong(
                tr("the `chat_id` {value} a second time", value=show(own)), tr("each only once")
            )
        outline = bailian_row(row)
        seen["empty"] += not (outline.input_tokens and outline.output_tokens)
        turns[own] = (outline, parent, outline.due_s or 0)
    chats: dict[str, _Steps] = {}
    places: dict[str, tuple[_Steps, int]] = {}  # of each row: its chat, and its number there
    for own, (outline, parent, at) in sorted(turns.items(), key=lambda pair: pair[1][2]):
        if parent in places:
            chat, before = places[parent]
            after, pause = [before], at - turns[parent][2]
            seen["untimed"] += 1
        elif parent in turns and parent != "-1":
            raise BadInput(
                tr("{path}: {item} does not come after its parent.", path=path, item=outline.id)
            )
        else:
            chat, after, pause = chats.setdefault(outline.id, _Steps(BAILIAN_BLOCK)), [], 0
            seen["orphans"] += parent != "-1"
        tokens = (outline.input_tokens, outline.output_tokens or 0)
        places[own] = (chat, chat.add(tokens, outline.shared, after, pause))
    options.notes.extend(_notes(seen))
    found = [Session(name, chat.steps) for name, chat in chats.items()]
    return _workload("bailian-sessions", [path], found, options)


SESSION_TYPES = {
    "weka": DatasetType(
        phrase("agents' sessions, each with block_size and requests"),
        lambda head: head.has("block_size", "requests"),
        _load_weka,
        _FLAGS,
    ),
    "bailian-sessions": DatasetType(
        phrase("a bailian trace, played chat by chat (only with --dataset-type)"),
        lambda head: False,
        _load_bailian,
        _FLAGS,
    ),
}
