"""The input's rows, read once and then kept on disk, where a change to the input cannot reach."""

import difflib
import hashlib
import json
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from benchclient.base.files import Spool
from benchclient.base.language import plural, tr
from benchclient.base.text import listing
from benchclient.errors import BadInput
from benchclient.features.generate.odd_rows import odd_row_notes
from benchclient.features.generate.spec import GenerateSpec
from benchclient.options.spec import Spec
from benchclient.protocols.request import Chat, Request, Text
from benchclient.workloads.collect import Nulled, content_of, is_blank, needs_chat, settings_of
from benchclient.workloads.options import (
    Template,
    parse_rows,
    parse_template,
    text_of,
    with_line_breaks,
)
from benchclient.workloads.own import check_lone_header
from benchclient.workloads.row_keys import REQUEST_KEYS, RowKeys, values_of
from benchclient.workloads.rows import TABLES, Row, format_of, read_rows, show
from benchclient.workloads.tables import LOOKED_AT, PROMPT_COLUMNS, Hints, fold

_REQUEST_COLUMNS = ("prompt", "messages")
_BRACED = re.compile(r"\{([^{}\n]+)\}")


class InputRows:
    def __init__(self, path: Path, hints: Hints, notes: list[str]) -> None:
        self.path, self.hints, self.format = path, hints, format_of(path, hints)
        self._spool = Spool(tuple[int | None, dict[str, Any]])
        self.columns: dict[str, bool] = {}  # in order of appearance: whether any cell is filled
        nulled = Nulled()
        for row in read_rows(path, notes, hints):
            nulled.add(row, row.fields.items())
            self._spool.append((row.line, row.fields))
            for name, value in row.fields.items():
                self.columns[name] = self.columns.get(name) or not is_blank(value)
        nulled.note(notes)
        if not len(self):
            raise BadInput(tr("{path} holds no rows.", path=path))

    def __len__(self) -> int:
        return len(self._spool)

    def __getitem__(self, number: int) -> Row:
        return Row(self.path, number, *self._spool[number])

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))


class Questions:
    """Checks every prompt that is asked for, so that a mistake stops the work before it starts."""

    def __init__(self, asked: GenerateSpec, spec: Spec) -> None:
        if asked.input is None:
            raise BadInput(tr("Give the file of prompts as --input."))
        self.notes: list[str] = []
        self._longwriter, self._keys = asked.longwriter, RowKeys()
        self._system = asked.system and text_of(asked.system, self.notes)
        texts = {name: text_of(text, self.notes) for name, text in asked.template.items()}
        self.sheet = self._read(Path(asked.input), spec, list(texts.values()))
        self._templates = [
            _template(text, list(self.sheet.columns), typed=text == asked.template[name])
            for name, text in texts.items()
        ]
        self.columns = [name or asked.response_column for name in texts or [""]]
        self._source = "" if texts else self._find_source(spec.column)
        self.wanted = self._select(spec.rows)
        if asked.fill_blanks:
            self.wanted = self._blanks()
        if self.sheet.format in TABLES:
            numbers = groupby(cell // len(self.columns) for cell in self.wanted)
            opening = list(islice(self.sheet, LOOKED_AT))
            self.notes += odd_row_notes((self.sheet[number] for number, _ in numbers), opening)
        self.first_conversation: str | None = None
        for item in map(self.item, self.wanted):
            if not self.first_conversation and needs_chat(item):
                self.first_conversation = item.id
        # The output keeps every column, so only those that look meant for the server are named.
        self._keys.unsent = {key: None for key in self._keys.unsent if key in (*REQUEST_KEYS, "n")}
        self._keys.note(self.sheet.path, self.notes)

    def __len__(self) -> int:
        return len(self.sheet) * len(self.columns)

    def _read(self, path: Path, spec: Spec, templates: list[str]) -> InputRows:
        braced = [name for text in templates for name in _BRACED.findall(text)]
        hints = Hints(spec.sheet, [spec.column] if spec.column else braced)
        if not path.is_file():
            raise BadInput(tr("--input {path} is not a file.", path=path))
        if spec.sheet and format_of(path, hints) != "xlsx":
            raise BadInput(tr("--sheet cannot apply: {path} is not a workbook.", path=path))
        return InputRows(path, hints, self.notes)

    def _find_source(self, column: str | None) -> str:
        path = self.sheet.path
        names = list(map(fold, self.sheet.columns | self.sheet[0].opened().fields))
        known = [fold(column)] if column else [*PROMPT_COLUMNS, *(names if len(names) == 1 else ())]
        source = next((name for name in known if name in names), None)
        if source is None:
            raise BadInput(
                tr(
                    "{path} has no column `{column}`. Its columns are: {columns}. Name the one to "
                    "send with --column, or combine several with --template.",
                    path=path,
                    column=column or "prompt",
                    columns=listing(self.sheet.columns, 200),
                )
            )
        if not column and source not in PROMPT_COLUMNS and self.sheet.format in TABLES:
            check_lone_header(path, source, self.notes)
        elif not column and source not in _REQUEST_COLUMNS:
            self.notes.append(
                tr(
                    "The prompts are the column `{column}`. See --column, --template.",
                    column=source,
                )
            )
        return source

    def _select(self, rows: str | None) -> Sequence[int]:
        if rows is None:
            return range(len(self))
        selection, width = parse_rows(rows), len(self.columns)
        selection.check(len(self.sheet), self.sheet.path, self.notes)
        return array("q", (cell for cell in range(len(self)) if cell // width in selection))

    def _blanks(self) -> Sequence[int]:
        path, names = self.sheet.path, self.sheet.columns
        if names.keys().isdisjoint(self.columns):
            raise BadInput(
                tr(
                    "--fill-blanks: {path} has no column `{column}`. Its columns are: {columns}. "
                    "Name the answers' column with --response-column NAME or --template NAME=TEXT.",
                    path=path,
                    column=self.columns[0],
                    columns=listing(names, 200),
                )
            )
        blanks = array("q", (cell for cell in self.wanted if not self.has_answer(cell)))
        if not blanks:
            raise BadInput(
                tr(
                    "--fill-blanks: those rows of {path} have no blank in {columns}. Clear the "
                    "cells to fill.",
                    path=path,
                    columns=listing(self.columns),
                )
            )
        if kept := len(self.wanted) - len(blanks):
            self.notes.append(
                plural(
                    "Keeping 1 answer of {path}.",
                    "Keeping {count:,} answers of {path}.",
                    kept,
                    path=path,
                )
            )
        return blanks

    def has_answer(self, cell: int) -> bool:
        """Whether the input itself has one."""
        number, place = divmod(cell, len(self.columns))
        name = self.columns[place]
        return bool(self.sheet.columns.get(name)) and not is_blank(
            self.sheet[number].fields.get(name)
        )

    def item(self, cell: int, row_keys: bool = True) -> Request:
        """Without `row_keys`, as the first release made it: with no `system`, media or the like."""
        number, place = divmod(cell, len(self.columns))
        row = self.sheet[number]
        item = self._filled(row, place) if self._templates else self._own(row.opened(), row_keys)
        if self._longwriter:
            if needs_chat(item):
                raise row.wrong(tr("a conversation"), tr("one prompt, which --longwriter wraps"))
            return replace(item, content=Text(f"[INST]{item.text}[/INST]"))
        if self._system:
            if item.messages[0]["role"] == "system":
                raise row.wrong(tr("a system message"), tr("none, as --system gives one"))
            opening = {"role": "system", "content": self._system}
            return replace(item, content=Chat([opening, *item.messages]))
        return item

    def _filled(self, row: Row, place: int) -> Request:
        """Here no cell is a setting: a survey's `model` or `temperature` means something else."""
        cells = {name: _as_words(row.fields.get(name)) for name in self.sheet.columns}
        name = f"{row.id}/{self.columns[place]}" if len(self.columns) > 1 else row.id
        return Request(name, Text(row.checked_prompt(self._templates[place].fill(cells, row))))

    def _own(self, row: Row, row_keys: bool) -> Request:
        values = {fold(key): value for key, value in row.fields.items()}
        source = self._source
        if source == "prompt" and is_blank(values.get(source)) and "messages" in values:
            source = "messages"
        content = values.pop(source, None)
        is_chat = source == "messages" or isinstance(content, list)
        said = content_of(row, content, is_chat)
        if not row_keys:
            return Request(row.id, said, **settings_of(row, values))
        rest = values_of(row, source, *map(fold, self.columns))
        return self._keys.request(row, said, rest, is_request=source in _REQUEST_COLUMNS)


def fingerprint(item: Request) -> str:
    """Journals store these, so what is hashed can never change."""
    content = (None, item.messages) if isinstance(item.content, Chat) else (item.text, None)
    said = (*content, item.model, item.max_tokens, item.fields)
    return hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest()[:16]


def _template(text: str, columns: list[str], typed: bool) -> Template:
    """A heading such as `1.年龄（岁）` is no placeholder's name, so it gets a stand-in."""
    text = with_line_breaks(text) if typed else text  # first, or `\n{x}` would pass for LaTeX
    odd = {
        f"_column_{place}": name
        for place, name in enumerate(columns)
        if name and not parse_template(f"{{{name}}}").names
    }
    for stand_in, name in odd.items():
        text = text.replace(f"{{{name}}}", f"{{{stand_in}}}")
    has = tr("The columns are: {columns}.", columns=listing(columns, 200))
    template = parse_template(text)
    for literal in (name for piece in template.texts for name in _BRACED.findall(piece)):
        part_of_one = len(literal) > 1 and any(literal in column for column in columns)
        if "\\" not in text and (part_of_one or difflib.get_close_matches(literal, columns)):
            raise BadInput(
                tr(
                    "--template: there is no column `{column}`. {columns}",
                    column=literal,
                    columns=has,
                )
            )
    if not template.names:
        raise BadInput(
            tr(
                "--template {template} names no column in braces. {columns}",
                template=show(text),
                columns=has,
            )
        )
    names = tuple(odd.get(name, name) for name in template.names)
    if missing := [name for name in names if fold(name) not in map(fold, columns)]:
        raise BadInput(
            tr(
                "--template: there is no column `{column}`. {columns}",
                column=missing[0],
                columns=has,
            )
        )
    return Template(names, template.texts)


def _as_words(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
