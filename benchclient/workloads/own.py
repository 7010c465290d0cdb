"""The user's own files: prompts or messages, questions with answers, or token ids."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from benchclient.base.files import read_text
from benchclient.base.language import phrase, tr
from benchclient.base.text import listing
from benchclient.errors import BadInput
from benchclient.protocols.request import Chat, Content, Request, TokenIds
from benchclient.workloads.answers import gold, grader
from benchclient.workloads.batches import kind_of_rows, load_batches
from benchclient.workloads.collect import (
    DatasetType,
    collect,
    content_of,
    files_to_read,
    is_blank,
    one_file,
    setting_name,
    source_of,
    split_turns,
    uses_tools,
)
from benchclient.workloads.columns import MEDIA
from benchclient.workloads.items import Workload
from benchclient.workloads.logs import is_timed
from benchclient.workloads.options import Options
from benchclient.workloads.qa import ANSWER, QA_TYPE
from benchclient.workloads.row_keys import LABELS, REQUEST_KEYS, RowKeys, values_of
from benchclient.workloads.rows import TABLES, Head, Row, is_given, read_head, show
from benchclient.workloads.tables import csv_records, fold
from benchclient.workloads.transcripts import has_tool_results, split_steps

_FLAGS = ("subjects", "template", "scoring", "column", "rows", "turns", "think_time")
# A column's name rather than a prompt. Chinese has no spaces to tell by, so its names are listed.
_NAME = re.compile(
    r"[A-Za-z_][\w-]{0,30}( [\w-]{1,15})?|(用户|客户|测试)?"
    "(问题|提问|题目|提示词?|内容|文本|正文|输入|指令|评论|反馈|描述|标题|句子|消息){1,2}",
    re.ASCII,
)

_ID = re.compile(r"[0-9]{1,10}")


@dataclass
class _Reader:
    """Makes each row's request, and remembers what the notes and the grader need."""

    options: Options
    column: str  # in lower case
    used: frozenset[str]  # columns that make the prompt, so that they are no settings
    keys: RowKeys = field(default_factory=RowKeys)
    answered: bool = False  # whether any row has an `answer`
    letters: set[str] = field(default_factory=set)  # among the answers
    ungraded: str | None = None  # the first row with no answer
    transcripts: int = 0  # of several steps

    def item(self, row: Row, dropped: Counter[str]) -> Request:
        values = {fold(key): value for key, value in row.fields.items()}
        has_answer = self.column != "answer" and not is_blank(values.get("answer"))
        self.answered |= has_answer
        answer = gold(values.get("answer")) if self.column != "answer" else None
        if answer is None:
            self.ungraded = self.ungraded or str(row)
        elif len(answer) == 1:
            self.letters.add(answer)
        self.options.columns.keep(row, self.column)
        others = values_of(row, *self.used, *LABELS)
        is_request = self.column in ("prompt", "messages") and not self.options.template
        if not self.options.column:
            others.pop("messages", None)
        request = self.keys.request(row, self._content(row, values), others, is_request)
        content, turns = request.content, request.turns
        settings = request.fields or {}
        as_written = row.body or has_answer or "continue_final_message" in settings
        if isinstance(content, Chat) and not as_written:
            first = content.messages
            if has_tool_results(first):
                first, turns = split_steps(row, first, self.options.turns, dropped)
                self.transcripts += bool(turns)
            elif not (uses_tools(first) or "tools" in settings):
                first, turns = split_turns(first, self.options.turns, dropped)
            content = Chat(first)
        subject = row.label("subject") if "subject" in values else None
        return structs.replace(
            request, content=content, turns=turns, answer=answer, subject=subject
        )

    def _content(self, row: Row, values: dict[str, Any]) -> Content:
        prompt, template = values.get(self.column), self.options.template
        messages = None if self.options.column else values.get("messages")
        if template:
            if not is_blank(messages):
                raise row.wrong(
                    "`messages`", tr("rows without them, as --template builds the prompt")
                )
            visible = {key: value for key, value in row.fields.items() if fold(key) != "answer"}
            prompt = template.fill(visible, row)
        elif self.column == "messages" or (self.options.column and isinstance(prompt, list)):
            prompt, messages = None, prompt
        if not is_blank(messages):
            if not is_blank(prompt):
                raise row.wrong(tr("both"), tr("either `prompt` or `messages`"))
            return content_of(row, messages, is_chat=True)
        if not template and self.column not in values:
            wanted = tr("either `prompt` or `messages`") if self.column == "prompt" else self.column
            raise row.wrong(row.only(), wanted)
        return content_of(row, prompt, is_chat=False)


def _column(head: Head, options: Options) -> str:
    """Where the prompt is: --column, `prompt`, or the only column."""
    path = head.row.path
    names = [name for name in head.names if name and not name.startswith("unnamed: ")]
    if head.format == "json":
        has = tr("Its first row's keys are: {names}.", names=listing(names, 40))
    else:
        has = tr("Its columns are: {names}.", names=listing(names, 40))
    wanted = fold(options.column or "prompt")
    if names.count(wanted) > 1:
        raise BadInput(
            tr(
                "{path} has the column {wanted} twice, in different letter case.",
                path=path,
                wanted=wanted,
            )
        )
    if options.column and wanted not in names:
        raise BadInput(
            tr(
                "--column: {path} has no column {column!r}. {has}",
                path=path,
                column=options.column,
                has=has,
            )
        )
    if wanted in names or "messages" in names or options.template:
        return wanted
    if is_given(path) and "index" in names[1:]:  # a DataFrame's own, after sampling or filtering
        names.remove("index")
    if len(names) != 1:
        raise BadInput(
            tr(
                "{path} has no column `prompt`. {has} Name the one to send with --column, or "
                "combine several with --template.",
                path=path,
                has=has,
            )
        )
    if names[0] in MEDIA:
        options.notes.append(
            tr(
                "{path}: its only column, {name}, is sent as text. To send the files that it "
                "names, add a column `prompt`.",
                path=path,
                name=names[0],
            )
        )
    if head.format in TABLES:
        check_lone_header(path, names[0], options.notes)
    return names[0]


def check_lone_header(path: Path, name: str, notes: list[str]) -> None:
    """A table of one column may have no header, and its first prompt must not be lost as one."""
    remedy = tr("Put a row with `prompt` above the prompts, or name the header with --column.")
    if not _NAME.fullmatch(name):
        raise BadInput(
            tr(
                "{path} starts with {value}, which may be a header or a prompt. {remedy}",
                path=path,
                value=show(name),
                remedy=remedy,
            )
        )
    notes.append(
        tr(
            "The first row of {path}, {value}, is taken as its header and not sent.",
            path=path,
            value=show(name),
        )
    )


def _load(kind: str, files: Sequence[Path], options: Options) -> Workload:
    path = one_file(files)
    head = read_head(path, options.hints)
    if batch_kind := kind_of_rows(head, options):
        return load_batches(batch_kind, head, options)
    column = _column(head, options)
    used = frozenset(map(fold, (column, *options.hints.columns)))
    reader = _Reader(options, column, used)
    workload = collect(kind, path, options, reader.item)
    reader.keys.note(path, options.notes)
    if is_timed(head) and not (options.column or options.template or head.has("item")):
        options.notes.append(
            tr("To replay it on its own times, with its bodies as recorded: --dataset-type log.")
        )
    if head.row.body and "prompt" in head.row.body:
        options.notes.append(
            tr("To send its requests as written, use --protocol openai-completions.")
        )
    if reader.ungraded and reader.answered:
        options.notes.append(
            tr(
                "Replies are not graded: {ungraded} has no `answer` that is a letter, a number, "
                "yes, no or \\boxed{{}}.",
                ungraded=reader.ungraded,
            )
        )
    if reader.transcripts:
        options.notes.append(
            tr(
                "Rows with tool results are sent step by step: {count:,}. With --turns last, each "
                "is one request.",
                count=reader.transcripts,
            )
        )
    grade = None if reader.ungraded else grader(options.scoring, reader.letters)
    return replace(workload, grade=grade, transcripts=reader.transcripts)


def _is_jsonl(head: Head) -> bool:
    return head.format == "json" and (head.has("prompt") or head.has("messages"))


def _is_table(head: Head) -> bool:
    # Type `qa` lists a quiz's options, and grades answers that are words.
    if head.has("messages") or not head.has("prompt"):
        return head.has("messages")
    if head.has("a", "b") or head.has("choices") or head.has("options"):
        return False
    has_settings = not REQUEST_KEYS.isdisjoint(map(setting_name, head.names))
    return has_settings or not any(map(head.has, ANSWER))


def _load_token_ids(files: Sequence[Path], options: Options) -> Workload:
    files = files_to_read(files, options)
    items = []
    for file in files:
        records = csv_records(file, read_text(file, options.notes), options.notes)
        for number, (line, cells) in enumerate(records):
            row = Row(file, number, line, {})
            row.within_limit(",".join(cells))
            words = _words(cells)
            for word in words:
                if not _ID.fullmatch(word):
                    raise row.wrong(show(word), tr("a token id (a whole number, 0 or more)"))
            items.append(Request(row.id, TokenIds(list(map(int, words)))))
    return Workload("token-ids", source_of(files), items)


def _words(cells: list[str]) -> list[str]:
    """Rows differ in length, which hides their delimiter and makes spreadsheets pad them."""
    return [word.strip(' "') for word in re.split("[,;\t|]", ",".join(cells).rstrip(",;\t| "))]


OWN_TYPES = {
    "jsonl": DatasetType(
        phrase("JSON with prompt or messages"), _is_jsonl, partial(_load, "jsonl"), _FLAGS
    ),
    "table": DatasetType(
        phrase("CSV, xlsx or Parquet with prompt or messages; text with a prompt on each line"),
        _is_table,
        partial(_load, "table"),
        _FLAGS,
    ),
    "qa": QA_TYPE,
    "token-ids": DatasetType(
        phrase("CSV with no header, a row of token ids per request"),
        lambda head: head.format == "csv" and all(map(_ID.fullmatch, _words(head.names))),
        _load_token_ids,
        ["prompt_style"],
    ),
}
