"""Reading any table, JSON or text file as rows that know where they came from."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from benchclient.base import limits
from benchclient.base.files import open_text, read_start, read_text
from benchclient.base.language import plural, tr
from benchclient.base.text import listing, one_line
from benchclient.errors import BadInput
from benchclient.workloads.faults import fault_words
from benchclient.workloads.row_texts import DEEPEST, TOO_DEEP, filled_lines, json_texts
from benchclient.workloads.tables import (
    LOOKED_AT,
    NO_HINTS,
    Hints,
    TableLine,
    csv_records,
    fold,
    header_place,
    is_table,
    sheet_records,
)

FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".parquet": "parquet",
}
TABLES = ("csv", "xlsx")  # the formats with a header
SPREADSHEET_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"')
_ID_LINE = re.compile(r"\s*\d+([,;\t|] ?\d+)+[,;\t| ]*(\r|\n|$)")

_GIVEN = re.compile(r"rows-[0-9a-f]{12}\.jsonl")


@dataclass(slots=True)
class Row:
    path: Path
    number: int  # counted from 0, without the header and blank rows
    line: int | None
    fields: dict[str, Any]
    body: dict[str, Any] | None = None  # of a batch file's row, once it is `opened`
    may_hold_nan: bool = False  # or an infinity, which strict JSON cannot

    def __str__(self) -> str:
        if self.line is None:
            return tr("{path}, row #{number}", path=self.path, number=self.number)
        return tr(
            "{path}, line {line} (row #{number})",
            path=self.path,
            line=self.line,
            number=self.number,
        )

    @property
    def id(self) -> str:
        return f"{stem(self.path)}#{self.number}"

    def opened(self) -> "Row":
        """In OpenAI's batch files the request is under `body`. Its keys become the row's."""
        body = self.fields.get("body")
        if not isinstance(body, dict) or not body.keys() & {"messages", "prompt", "input", "query"}:
            return self
        outer = {key: one for key, one in self.fields.items() if key not in ("body", "method")}
        return replace(self, fields=outer | body, body=body)

    def wrong(self, found: str, expected: str) -> BadInput:
        return BadInput(
            tr(
                "{row}: found {found}; expected {expected}.",
                row=self,
                found=found,
                expected=expected,
            )
        )

    def only(self) -> str:
        """What was found, in a row that lacks a key."""
        return tr("only {names}", names=listing(self.fields) or "{}")

    def key(self, *names: str) -> str | None:
        """The row's own spelling of the first of `names` (lower case) that it has."""
        for name in names:
            for key in self.fields:
                if fold(key) == name:
                    return key
        return None

    def get(self, *names: str) -> Any:
        key = self.key(*names)
        return None if key is None else self.fields[key]

    def without(self, *names: str) -> dict[str, Any]:
        """The fields but for the one that `key` finds."""
        hidden = self.key(*names)
        return {key: value for key, value in self.fields.items() if key != hidden}

    def text(self, *names: str) -> str:
        key = self.key(*names)
        if key is None:
            raise self.wrong(self.only(), tr(" or ").join(f"`{name}`" for name in names))
        value = self.fields[key]
        if not isinstance(value, str) or not value.strip():
            raise self.wrong(in_key(value, key), tr("text"))
        return value

    def label(self, *names: str) -> str | None:
        """An optional name, such as the row's subject."""
        value = self.get(*names)
        return (str(value).strip() or None) if isinstance(value, str | int) else None

    def checked_prompt(self, prompt: object) -> str:
        if not isinstance(prompt, str) or not prompt or prompt.isspace():
            raise self.wrong(
                tr("the prompt {value}", value=show(prompt)),
                tr("text that is not empty (--rows skips rows)"),
            )
        if prompt in SPREADSHEET_ERRORS:
            raise self.wrong(tr("the spreadsheet error {prompt}", prompt=prompt), tr("a prompt"))
        self.within_limit(prompt)
        return prompt

    def within_limit(self, prompt: str | bytes) -> None:
        if len(prompt) * 4 > limits.PROMPT_BYTES:
            size = len(prompt.encode() if isinstance(prompt, str) else prompt)
            if size > limits.PROMPT_BYTES:
                most = limits.PROMPT_BYTES // limits.MIB
                raise self.wrong(
                    tr("a prompt of {size:,} bytes", size=size), tr("at most {most} MiB", most=most)
                )


@dataclass(frozen=True)
class Head:
    """The start of a file, by which its type is told."""

    format: str
    row: Row  # the first one; for a table, as far as it can be read
    names: list[str]  # its keys, or the cells of a table's header, in lower case

    def has(self, *names: str) -> bool:
        return all(name in self.names for name in names)


def show(value: object) -> str:
    return one_line(json.dumps(value, ensure_ascii=False, default=str), 60)


def in_key(value: object, key: str) -> str:
    return tr("{value} in `{key}`", value=show(value), key=key)


def _unzipped(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def given_name(digest: str) -> str:
    """Of the file in a run's folder that holds the rows which were given in Python."""
    return f"rows-{digest[:12]}.jsonl"


@lru_cache(maxsize=256)
def is_given(path: Path) -> bool:
    return bool(_GIVEN.fullmatch(path.name))


def dataset_name(dataset: object) -> object:
    """A stored `dataset`, alike for all runs of the same given rows, whatever their folders."""
    return Path(dataset).name if isinstance(dataset, str) and is_given(Path(dataset)) else dataset


@lru_cache(maxsize=256)  # every row's id needs it
def stem(path: Path) -> str:
    if is_given(path):
        return "rows"
    name = _unzipped(path).stem.removesuffix("-00000-of-00001")  # a hub's only shard
    return name.encode(errors="replace").decode()  # a file's name need not be UTF-8


def suffix(path: Path) -> str:
    return _unzipped(path).suffix.lower()


def format_of(path: Path, hints: Hints = NO_HINTS) -> str:
    """`csv`, `xlsx`, `json`, `parquet` or `text`: by the file's name, or else by its start."""
    if suffix(path) in FORMATS:
        return FORMATS[suffix(path)]
    start = read_start(path)
    if _JSON_START.match(start):
        return "json"
    named = any(fold(name) != "prompt" for name in hints.columns)
    return "csv" if named or _ID_LINE.match(start) or is_table(start) else "text"


def read_rows(
    path: Path,
    notes: list[str],
    hints: Hints = NO_HINTS,
    header: Sequence[str] = (),
    mend: bool = False,
) -> Iterator[Row]:
    """Every row with all its columns, in the file's order and spelling. A table's cells are text.

    `header` names the columns of a table that may have no header of its own. With `mend`, half a
    character in JSON becomes `?` and is no error.
    """
    form = format_of(path, hints)
    if form == "parquet":
        for number, fields in enumerate(_parquet_records(path)):
            yield Row(path, number, None, fields, may_hold_nan=True)
    elif form == "xlsx":
        yield from _table_rows(path, sheet_records(path, notes, hints), notes, hints, header)
    elif form == "csv":
        records = csv_records(path, read_text(path, notes), notes, hints)
        yield from _table_rows(path, records, notes, hints, header)
    else:
        with open_text(path, notes) as file:
            texts = json_texts(path, file) if form == "json" else filled_lines(file)
            for number, (line, text) in enumerate(texts):
                row = Row(path, number, line, {"prompt": text})
                if form == "json":
                    row.fields = _json_fields(row, text, mend)
                yield row


def read_head(path: Path, hints: Hints = NO_HINTS) -> Head:
    form = format_of(path, hints)
    row = Row(path, 0, None, {})
    names: list[str] = []
    if form not in TABLES:
        row = next(read_rows(path, [], hints), row).opened()
        names = list(row.fields)
    elif opening := _table_opening(path, form, hints):
        (_, names), *below = opening[header_place(opening, hints) :]
        row.fields = dict(zip(names, below[0][1] if below else (), strict=False))
    if not names:
        raise BadInput(tr("{path} holds no prompts: it is empty, or its first row is.", path=path))
    return Head(form, row, list(map(fold, names)))


def _table_opening(path: Path, form: str, hints: Hints) -> list[TableLine]:
    if form == "xlsx":
        return list(islice(sheet_records(path, [], hints), LOOKED_AT))
    records = csv_records(path, read_start(path), [], hints)
    opening = list(islice(records, 1))
    with suppress(BadInput):  # the start may end inside a cell; loading reports real damage
        opening.extend(islice(records, LOOKED_AT - 1))
    return opening


def _table_rows(
    path: Path, records: Iterator[TableLine], notes: list[str], hints: Hints, names: Sequence[str]
) -> Iterator[Row]:
    opening = list(islice(records, LOOKED_AT))
    if not opening:
        return
    place = header_place(opening, hints)
    line, header = opening[place]
    if names and not set(map(fold, names)) <= set(map(fold, header)):
        header = list(names)
    else:
        header = [name.strip() for name in header]
        if twice := [name for name, times in Counter(header).items() if name and times > 1]:
            raise BadInput(
                tr(
                    "{path}, line {line}: found the column {names} twice.",
                    path=path,
                    line=line,
                    names=listing(twice),
                )
            )
        if place:
            notes.append(
                tr(
                    "{path}: line {line} is the header; what is above it is left out.",
                    path=path,
                    line=line,
                )
            )
        del opening[: place + 1]
    named = [at for at, name in enumerate(header) if name]
    # A sheet does not store the empty cells that end a row; in CSV their lack is damage.
    least = 0 if FORMATS.get(suffix(path)) == "xlsx" else named[-1] + 1
    unnamed = [*header, ""].index("")
    keys = [name or ("" if at == unnamed else f"Unnamed: {at}") for at, name in enumerate(header)]
    for number, (line, cells) in enumerate(chain(opening, records)):
        padded = cells + [""] * (len(header) - len(cells))
        row = Row(path, number, line, dict(zip(keys, padded, strict=False)))
        if len(cells) < least or "".join(cells[len(header) :]).strip():
            raise row.wrong(
                plural(
                    "1 cell ({cells})",
                    "{count:,} cells ({cells})",
                    len(cells),
                    cells=one_line(",".join(cells), 60),
                ),
                tr(
                    "{columns} ({names})",
                    columns=len(header),
                    names=listing(name or tr("unnamed") for name in header),
                ),
            )
        if padded == header:
            raise row.wrong(tr("the header again"), tr("one table in the file"))
        yield row


def _json_fields(row: Row, text: str, mend: bool) -> dict[str, Any]:
    """A bare string is a prompt."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        value, row.may_hold_nan = _lenient_json(row, text, mend), True
    check_depth(value, text, row)
    if not isinstance(value, str | dict):
        raise row.wrong(show(value), tr("one JSON object for each row"))
    return {"prompt": value} if isinstance(value, str) else value


def check_depth(value: object, text: str, where: object) -> None:
    """`value` was read from the JSON `text`."""
    level = [value] if text.count("[") + text.count("{") > DEEPEST else []
    for _ in range(DEEPEST + 1):
        if not (nested := [one for one in level if isinstance(one, list | dict)]):
            return
        level = [*chain(*(one.values() if isinstance(one, dict) else one for one in nested))]
    raise BadInput(
        tr("{where}: found JSON that is nested more than {most} deep.", where=where, most=DEEPEST)
    )


def _lenient_json(row: Row, text: str, mend: bool) -> object:
    """The standard library takes pandas' NaN, and says better what is wrong with the rest."""
    row.within_limit(text)  # such a line was cut short when it was read
    text = text.strip().removesuffix(",")  # lines taken from an array keep their comma
    try:
        whole = json.dumps(json.loads(text), ensure_ascii=False)
        return json.loads(whole.encode(errors="replace" if mend else "strict"))
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise row.wrong(
            tr("the lone surrogate {half}", half=half), tr("whole characters")
        ) from None
    except json.JSONDecodeError as error:
        why = tr("{fault} at column {column}", fault=fault_words(error.msg), column=error.pos + 1)
    except RecursionError:
        why = str(TOO_DEEP)
    except ValueError as error:
        why = str(error)
    found = tr(
        "{text!r}, which is not JSON ({why})", text=one_line(text, 60), why=one_line(why, 80)
    )
    raise row.wrong(found, tr("one JSON object on each line"))


class MissingExtra(BadInput):
    """The file may be sound, but what reads it is not installed."""


def _parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise MissingExtra(
            tr("Reading {path} needs: pip install 'benchclient[parquet]'", path=path)
        ) from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(1024):
                for record in batch.to_pylist():
                    yield {name: without_padding(value) for name, value in record.items()}
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise BadInput(
            tr("Cannot read {path} as Parquet: {error}", path=path, error=one_line(str(error)))
        ) from None


def without_padding(value: Any) -> Any:
    """Parquet gives each nested object the keys of all the others, as nulls that servers refuse."""
    if isinstance(value, list):
        return [without_padding(one) for one in value]
    if isinstance(value, dict):
        return {key: without_padding(one) for key, one in value.items() if one is not None}
    return value
