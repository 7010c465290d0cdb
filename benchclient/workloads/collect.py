"""What a type of data set provides, and the shared steps from its rows to requests."""

import math
import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from benchclient.base.files import Spool
from benchclient.base.language import Phrase, enumerated, phrase, plural, sentences, tr
from benchclient.base.text import listing
from benchclient.errors import BadInput
from benchclient.protocols.request import Chat, Content, Messages, Request, Text
from benchclient.workloads.answers import narrow
from benchclient.workloads.items import Grader, Workload
from benchclient.workloads.options import Options, Selected, Turns, pick_subjects
from benchclient.workloads.rows import Head, Row, check_depth, in_key, read_rows, show

# Counts what it drops from the row, by a noun for it. None leaves the whole row out.
Build = Callable[[Row, Counter[str]], Request | None]
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([, \u00a0\u202f]\d{3})+(\.\d+)?")
_Rule = tuple[Callable[[Any], bool], Phrase]  # a test, and what passes it


@dataclass(frozen=True)
class DatasetType:
    layout: Phrase  # for messages: what the files look like
    recognises: Callable[[Head], bool]
    load: Callable[[Sequence[Path], Options], Workload]
    flags: Collection[str] = ()  # those that apply, of the options that not all types take
    split: str | None = None  # for exams, which have a file per subject: the folder to ask from
    editions: bool = False  # a hub has a folder for each, of which `main` or `all` is meant


def one_file(files: Sequence[Path], *preferred: str) -> Path:
    """Files side by side are splits or overlapping editions, so they are not mixed."""
    for name in preferred:
        named = [file for file in files if file.name.startswith((f"{name}.", f"{name}-"))]
        if named:
            files = [file for file in named if "-of-" in file.name] or named[:1]  # shards
            break
    if len(files) > 1:
        raise BadInput(
            tr(
                "{folder} holds several files of prompts: {names}. Pass one of them to --dataset.",
                folder=files[0].parent,
                names=listing(file.name for file in files),
            )
        )
    return files[0]


def files_to_read(files: Sequence[Path], options: Options, *preferred: str) -> Sequence[Path]:
    """One split; MindIE Benchmark read every file in the folder."""
    return [one_file(files, *preferred)] if options.prompt_style == "official" else files


def rows_of(files: Sequence[Path], options: Options) -> Iterator[Row]:
    for file in files:
        yield from read_rows(file, options.notes, options.hints)


def source_of(files: Sequence[Path]) -> str:
    return str(files[0]) if len(files) == 1 else os.path.commonpath(files) or "."


def prompt_of(row: Row, options: Options, default: str, **values: str) -> Text:
    """`default`, or --template filled from the row's own keys and `values`."""
    prompt = options.template.fill(row.fields | values, row) if options.template else default
    if not prompt.strip():
        raise row.wrong(tr("an empty prompt"), tr("text"))
    row.within_limit(prompt)
    return Text(prompt)


def workload_of(
    kind: str, files: Sequence[Path], options: Options, items: list[Request], grade: Grader | None
) -> Workload:
    """Applies --subjects to requests that are held in memory."""
    source = source_of(files)
    if options.subjects:
        names = {item.subject: item.subject for item in items if item.subject}
        chosen = pick_subjects(options.subjects, names, source)
        items = [item for item in items if item.subject in chosen]
    conversation = next((item.id for item in items if needs_chat(item)), None)
    return Workload(kind, source, items, grade=grade, first_conversation=conversation)


def collect(
    kind: str, path: Path, options: Options, build: Build, mend: bool = False, opened: bool = True
) -> Workload:
    """Applies --rows, then --subjects. `build` sees each row once; `mend` is read_rows'."""
    spool = Spool(Request)
    dropped: Counter[str] = Counter()
    places: dict[str | None, array[int]] = {}  # these three by subject
    requests: Counter[str | None] = Counter()
    conversations: dict[str | None, str] = {}
    size, nulled = 0, Nulled()
    for row in read_rows(path, options.notes, options.hints, mend=mend):
        size += 1
        wanted = not options.rows or row.number in options.rows
        if not (wanted and (item := build(row.opened() if opened else row, dropped))):
            continue
        nulled.add(row, _sent_parts(item))
        places.setdefault(item.subject, array("q")).append(len(spool))
        spool.append(item)
        requests[item.subject] += 1 + len(item.turns)
        if item.subject not in conversations and needs_chat(item):
            conversations[item.subject] = item.id
    if options.rows and size:
        options.rows.check(size, path, options.notes)
    if parts := [_counted(noun, number) for noun, number in dropped.items() if number]:
        options.notes.append(tr("Left out of {path}: {names}.", path=path, names=enumerated(parts)))
    nulled.note(options.notes)

    chosen: set[str | None] = set(places)
    if options.subjects:
        chosen = {*pick_subjects(options.subjects, {name: name for name in places if name}, path)}
    in_use = array("q", sorted(place for name in chosen for place in places[name]))
    total = sum(requests[name] for name in chosen)
    return Workload(
        kind,
        str(path),
        Selected(spool.__getitem__, in_use),
        first_conversation=next((id for name, id in conversations.items() if name in chosen), None),
        requests=total if total > len(in_use) else None,
    )


class Nulled:
    """The rows with a NaN or an infinity, which becomes null."""

    def __init__(self) -> None:
        self._count, self._first = 0, ""

    def add(self, row: Row, parts: Iterable[tuple[str, object]]) -> None:
        if not row.may_hold_nan:
            return
        odd = (in_key(number, key) for key, part in parts for number in _not_finite(part))
        if found := next(odd, None):
            self._count += 1
            self._first = self._first or tr("{row}: found {found}.", row=row, found=found)

    def note(self, notes: list[str]) -> None:
        if self._count:
            why = tr(
                "JSON has no NaN or Infinity, so null takes its place. Rows with one: {count:,}.",
                count=self._count,
            )
            notes.append(sentences(self._first, why))


def _sent_parts(item: Request) -> Iterator[tuple[str, object]]:
    yield from (item.fields or {}).items()
    if isinstance(item.content, Chat):
        yield item.recorded.key if item.recorded else "messages", [item.content.value, item.turns]


def _not_finite(value: object) -> Iterator[float]:
    if isinstance(value, dict | list | tuple):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _not_finite(one)
    elif isinstance(value, float) and not math.isfinite(value):
        yield value


def _counted(dropped: str, count: int) -> str:
    return {
        "recorded reply": plural("1 recorded reply", "{count:,} recorded replies", count),
        "opening reply": plural("1 opening reply", "{count:,} opening replies", count),
        "empty turn": plural("1 empty turn", "{count:,} empty turns", count),
        "unknown speaker's turn": plural(
            "1 unknown speaker's turn", "{count:,} unknown speaker's turns", count
        ),
        "late system turn": plural("1 late system turn", "{count:,} late system turns", count),
        "promptless chat": plural("1 promptless chat", "{count:,} promptless chats", count),
    }[dropped]


def content_of(row: Row, value: object, is_chat: bool) -> Content:
    if is_chat:
        return Chat(_checked_messages(row, from_cell(value)))
    return Text(row.checked_prompt(value))


def _checked_messages(row: Row, messages: object) -> Messages:
    if not isinstance(messages, list) or not messages:
        raise row.wrong(in_key(messages, "messages"), tr("a list of at least one message"))
    for message in messages:
        if not (
            isinstance(message, dict)
            and isinstance(message.get("role"), str)
            and (
                isinstance(message.get("content"), str | list)
                or message.get("tool_calls")
                or message.get("function_call")
            )
        ):
            raise row.wrong(
                tr("the message {value}", value=show(message)),
                tr("an object with `role` and `content`"),
            )
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
                raise row.wrong(
                    tr("the content part {value}", value=show(part)), tr("an object with `type`")
                )
    contents = (message.get("content") for message in messages)
    if not any(content.strip() if isinstance(content, str) else content for content in contents):
        raise row.wrong(tr("only empty messages"), tr("text"))
    row.within_limit(msgspec.json.encode(messages))
    return messages


def uses_tools(messages: Messages) -> bool:
    return any(one["role"] in ("tool", "function") or one.get("tool_calls") for one in messages)


def split_turns(
    messages: Messages, turns: Turns, dropped: Counter[str]
) -> tuple[Messages, tuple[Messages, ...]]:
    """The first request's messages and each later turn's. A turn ends with a user message."""
    ends = [place + 1 for place, message in enumerate(messages) if message["role"] == "user"]
    if not ends:
        return messages, ()
    first = messages[: ends[-1 if turns == "last" else 0]]
    if turns != "all":
        return first, ()
    later = tuple(
        [message for message in messages[start:end] if message["role"] != "assistant"]
        for start, end in pairwise(ends)
    )
    dropped["recorded reply"] += sum(one["role"] == "assistant" for one in messages[ends[0] :])
    return first, later


def needs_chat(item: Request) -> bool:
    """Only one plain-text user message can go to a route that has no chat template."""
    if item.turns or "tools" in (item.fields or ()):
        return True
    if item.recorded or not isinstance(item.content, Chat):  # a log's routes are checked apart
        return False
    first, *others = item.messages
    return bool(others) or first["role"] != "user" or not isinstance(first.get("content"), str)


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(one, kind) for one in value)


_COUNT: _Rule = (
    lambda value: type(value) is int and value > 0,
    phrase("a whole number, 1 or more"),
)
_WHOLE: _Rule = (lambda value: type(value) is int, phrase("a whole number"))
_NUMBER: _Rule = (_is_number, phrase("a number"))
_SHARE: _Rule = (
    lambda value: _is_number(value) and 0 <= value <= 1,
    phrase("a number from 0 to 1"),
)
_SWITCH: _Rule = (lambda value: isinstance(value, bool), phrase("true or false"))
_OBJECT: _Rule = (lambda value: isinstance(value, dict), phrase("a JSON object"))
SENT: dict[str, _Rule] = {
    "model": (lambda value: isinstance(value, str), phrase("a model's name")),
    "max_tokens": _COUNT,
    "max_completion_tokens": _COUNT,
    "tools": (lambda value: _list_of(value, dict), phrase("a list of JSON objects")),
    "tool_choice": (lambda value: isinstance(value, str | dict), phrase("text or a JSON object")),
    "parallel_tool_calls": _SWITCH,
    "response_format": _OBJECT,
    "temperature": (lambda value: _is_number(value) and value >= 0, phrase("a number, 0 or more")),
    "top_p": _SHARE,
    "min_p": _SHARE,
    "top_k": _WHOLE,
    "seed": _WHOLE,
    "stop": (
        lambda value: isinstance(value, str) or _list_of(value, str),
        phrase("text or a list"),
    ),
    "presence_penalty": _NUMBER,
    "frequency_penalty": _NUMBER,
    "repetition_penalty": _NUMBER,
    "logit_bias": _OBJECT,
    "ignore_eos": _SWITCH,
    "reasoning_effort": (lambda value: isinstance(value, str), phrase("text")),
    "chat_template_kwargs": _OBJECT,
    "continue_final_message": _SWITCH,
    "add_generation_prompt": _SWITCH,
}


def setting_name(key: str) -> str:
    """People head a column `Max tokens`."""
    return key.replace(" ", "_").replace("-", "_")


def is_blank(value: object) -> bool:
    """An empty cell, as CSV, JSON and pandas (NaN) spell it."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def from_cell(value: Any) -> Any:
    """In a table, a list or an object is written as JSON inside its cell."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            check_depth(
                decoded := msgspec.json.decode(value),
                value,
                tr("The cell {value}", value=show(value)),
            )
            return decoded
    return value


def settings_of(row: Row, values: Mapping[str, Any]) -> dict[str, Any]:
    """The checked settings among `values` (keys in lower case), as a Request's arguments."""
    settings = {}
    for key, given in values.items():
        name = setting_name(key)
        if name in SENT and not is_blank(given) and given not in ([], "[]"):
            accepts, expected = SENT[name]
            value = next(filter(accepts, readings(name, given)), None)
            if value is None:
                raise row.wrong(in_key(given, name), str(expected))
            settings[name] = value
    if "tools" in settings:  # training sets list the functions bare
        settings["tools"] = [
            {"type": "function", "function": tool}
            if "name" in tool and "type" not in tool
            else tool
            for tool in settings["tools"]
        ]
    if (longest := settings.pop("max_completion_tokens", None)) and (
        settings.setdefault("max_tokens", longest) != longest
    ):
        raise row.wrong(
            tr("`max_tokens` and `max_completion_tokens` that differ"), tr("one of them")
        )
    own = {name: settings.pop(name, None) for name in ("model", "max_tokens")}
    return own | {"fields": settings or None}


def without_thousands(number: str) -> str:
    return re.sub(r"[^\d.]", "", number) if _THOUSANDS.fullmatch(number.strip()) else number


def readings(name: str, given: Any) -> list[Any]:
    """What a value may stand for: cells are text, and pandas writes 64 as 64.0."""
    value = given.strip() if name == "model" and isinstance(given, str) else from_cell(given)
    found = [value, given]
    if isinstance(given, str):
        typed = narrow(given).lower()
        if name.endswith(("tokens", "dimensions")):  # a `temperature` of 1,500 may be 1.5
            typed = without_thousands(typed)
        with suppress(msgspec.DecodeError, RecursionError):
            found.append(msgspec.json.decode(typed))
    if isinstance(found[-1], float) and found[-1].is_integer():
        found.append(int(found[-1]))
    return found
