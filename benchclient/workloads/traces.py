"""Production traces. They hold times and lengths but no text, so prompts are made to fit."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from benchclient.base.language import Phrase, phrase, plural, tr
from benchclient.options.distributions import LONGEST
from benchclient.workloads.answers import narrow
from benchclient.workloads.collect import (
    DatasetType,
    from_cell,
    is_blank,
    one_file,
    rows_of,
    without_thousands,
)
from benchclient.workloads.items import Workload
from benchclient.workloads.options import Options
from benchclient.workloads.row_keys import RowKeys, values_of
from benchclient.workloads.rows import Head, Row, in_key, show
from benchclient.workloads.synthetic import Outline, SyntheticItems

BAILIAN_BLOCK = 16  # tokens

# Azure's fractions have seven digits, one more than datetime reads. Excel writes slashes, and
# leaves out the seconds.
_DATE = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)[ T]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?:Z|\+00:?00)?"
)
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


@lru_cache(maxsize=256)
def _plain(name: str) -> str:
    """`Context Tokens`, `context_tokens` and `ContextTokens` are one name."""
    return re.sub(r"[\s_-]", "", name).lower()


def _take(row: Row, key: str) -> Any:
    """Out of the row, so that what stays there is what the trace does not use."""
    spelled = next((name for name in row.fields if _plain(name) == _plain(key)), key)
    return row.fields.pop(spelled, None)


def _number(row: Row, key: str, is_tokens: bool = False) -> float:
    written = value = _take(row, key)
    if isinstance(value, str):
        value = narrow(value).strip()
        if is_tokens and _POINT_OR_THOUSANDS.fullmatch(value):
            raise row.wrong(in_key(written, key), tr("a whole number, with no point in it"))
        value = without_thousands(value)
    with suppress(TypeError, ValueError, OverflowError):
        number = math.nan if isinstance(value, bool) else float(value)
        if 0 <= number < math.inf and (not is_tokens or (number < LONGEST and number.is_integer())):
            return number
    expected = (
        tr("a whole number of tokens below {longest:,}", longest=LONGEST)
        if is_tokens
        else tr("a number, 0 or more")
    )
    raise row.wrong(in_key(written, key), expected)


def _tokens(row: Row, *keys: str) -> tuple[int, int]:
    prompt, reply = (int(_number(row, key, is_tokens=True)) for key in keys)
    return prompt, reply


def _azure(row: Row) -> Outline:
    written = _take(row, "timestamp")
    found = _DATE.fullmatch(str(written).strip())
    try:
        *whole, seconds = found.groups() if found else ()
        year, month, day, hour, minute = map(int, whole)
        at = datetime(year, month, day, hour, minute, tzinfo=timezone.utc).timestamp()
    except ValueError:
        raise row.wrong(
            tr("the time {value}", value=show(written)), tr("one like 2023-11-16 18:15:46.680")
        ) from None
    lengths = _tokens(row, "ContextTokens", "GeneratedTokens")
    return Outline(row.id, *lengths, due_s=at + float(seconds or 0))


def _with_blocks(size: int, per_second: int, row: Row) -> Outline:
    """Mooncake and Bailian have the same keys, in different units."""
    written = _take(row, "hash_ids")
    blocks = [] if is_blank(written) else from_cell(written)
    if not isinstance(blocks, list):
        raise row.wrong(in_key(blocks, "hash_ids"), tr("a list of block numbers"))
    prompt, reply = _tokens(row, "input_length", "output_length")
    if blocks and prompt and not prompt // size <= len(blocks) <= math.ceil(prompt / size):
        raise row.wrong(
            plural(
                "1 id in `hash_ids` for {tokens}",
                "{count:,} ids in `hash_ids` for {tokens}",
                len(blocks),
                tokens=plural("1 token", "{count:,} tokens", prompt),
            ),
            tr(
                "one for every {size} tokens. With --dataset-type mooncake a block is 512 tokens "
                "and times are in ms; with bailian it is 16, and they are in seconds",
                size=size,
            ),
        )
    shared = [(f"block {block}", size) for block in blocks]
    return Outline(row.id, prompt, reply, shared, _number(row, "timestamp") / per_second)


bailian_row = partial(_with_blocks, BAILIAN_BLOCK, 1)


def _burstgpt(row: Row) -> Outline:
    lengths = _tokens(row, "Request tokens", "Response tokens")
    return Outline(row.id, *lengths, due_s=_number(row, "timestamp"))


def _lengths(row: Row) -> Outline:
    """By name, or else by position, as in MindIE Benchmark's file."""
    if {"inputtokens", "outputtokens"} <= set(map(_plain, row.fields)):
        return Outline(row.id, *_tokens(row, "input_tokens", "output_tokens"))
    if len(row.fields) != 2:
        raise row.wrong(
            plural("1 column", "{count:,} columns", len(row.fields)),
            tr("two: input tokens and output tokens"),
        )
    return Outline(row.id, *_tokens(row, *row.fields))


def _load(
    kind: str, read: Callable[[Row], Outline], files: Sequence[Path], options: Options
) -> Workload:
    path, keys, every = one_file(files), RowKeys(), []
    for row in rows_of([path], options):
        every.append(read(row))
        keys.leave(values_of(row))
        options.columns.keep(row)
    if options.rows:
        options.rows.check(len(every), path, options.notes)
        every = [one for number, one in enumerate(every) if number in options.rows]
    outlines = [one for one in every if one.input_tokens and one.output_tokens]
    if empty := len(every) - len(outlines):
        options.notes.append(
            plural(
                "Left out, as failed requests: 1 row with 0 tokens.",
                "Left out, as failed requests: {count:,} rows with 0 tokens.",
                empty,
            )
        )
    if outlines and outlines[0].due_s is not None:
        outlines.sort(key=lambda one: one.due_s or 0)
        began = outlines[0].due_s or 0
        outlines = [replace(one, due_s=round((one.due_s or 0) - began, 6)) for one in outlines]
        if kind == "azure" and outlines[1:] and not any((one.due_s or 0) % 60 for one in outlines):
            options.notes.append(
                tr(
                    "The times in {path} have no seconds, so each minute's requests are sent at "
                    "once. Use the file as it was before a spreadsheet saved it, or give --rate.",
                    path=path,
                )
            )
    keys.note(path, options.notes)
    items = SyntheticItems(len(outlines), outlines.__getitem__, options.filler, options.seed)
    return Workload(kind, str(path), items, in_order=True)


def _trace_type(
    name: str, layout: Phrase, read: Callable[[Row], Outline], *columns: str
) -> DatasetType:
    def recognises(head: Head) -> bool:
        names = set(map(_plain, head.names))
        return names >= set(map(_plain, columns)) and names.isdisjoint(("prompt", "messages"))

    return DatasetType(layout, recognises, partial(_load, name, read), ("rows", "time_scale"))


TRACE_TYPES = {
    "azure": _trace_type(
        "azure", phrase("a trace with TIMESTAMP, ContextTokens, GeneratedTokens"), _azure,
        "timestamp", "contexttokens", "generatedtokens",
    ),
    "bailian": _trace_type(
        "bailian",
        phrase("a trace with parent_chat_id, timestamp (s), input_length, output_length"),
        bailian_row,
        "parent_chat_id", "timestamp", "input_length", "output_length",
    ),
    "mooncake": _trace_type(
        "mooncake", phrase("a trace with timestamp (ms), input_length, output_length"),
        partial(_with_blocks, 512, 1000),
        "timestamp", "input_length", "output_length",
    ),
    "burstgpt": _trace_type(
        "burstgpt", phrase("a trace with Timestamp, Request tokens, Response tokens"), _burstgpt,
        "timestamp", "request tokens", "response tokens",
    ),
    "lengths": _trace_type(
        "lengths", phrase("two columns, input_tokens and output_tokens"), _lengths,
        "input_tokens", "output_tokens",
    ),
}  # fmt: skip
