"""Questions with their answers, and perhaps options: a quiz, or a set such as GPQA."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from benchclient.base.language import enumerated, phrase, tr
from benchclient.base.text import listing
from benchclient.protocols.request import Request
from benchclient.workloads.answers import LETTERS, gold, grader, narrow
from benchclient.workloads.collect import (
    SENT,
    DatasetType,
    one_file,
    prompt_of,
    setting_name,
    workload_of,
)
from benchclient.workloads.items import Workload
from benchclient.workloads.options import Options
from benchclient.workloads.row_keys import RowKeys, values_of
from benchclient.workloads.rows import Row, read_rows, show
from benchclient.workloads.tables import fold

_QUESTION = ("question", "problem", "prompt", "问题", "题目")
ANSWER = ("answer", "correct answer", "solution", "答案")
_SUBJECT = ("subject", "category", "high-level domain")
_GPQA = ("correct answer", "incorrect answer 1", "incorrect answer 2", "incorrect answer 3")
_ASK_LETTER = '\n\nEnd your reply with "Answer: " and the letter of the correct option.'
_ASK_BOXED = "\n\nPut your final answer in \\boxed{}."
_SHORT_ANSWER = 100  # characters; a longer one is prose, which cannot be compared


def _load_qa(files: Sequence[Path], options: Options) -> Workload:
    path = one_file(files, "test")
    items, keys = [], RowKeys()
    letters: set[str] = set()
    ungraded: Row | None = None
    rows = list(read_rows(path, options.notes, options.hints))
    answered = any(row.key(*ANSWER) for row in rows)
    for row in rows:
        choices, answer = _choices_and_answer(row) if answered else (_choices(row), None)
        items.append(_qa_item(row, choices, answer, options, keys))
        letters.update(choices, [answer or ""])
        if answer is None:
            ungraded = ungraded or row
    if ungraded:
        options.notes.append(
            tr("Replies are not graded: the answer at {ungraded} is prose.", ungraded=ungraded)
            if answered
            else tr("Replies are not graded: {path} has no `answer`.", path=path)
        )
    elif odd := next((item for item in items if gold(item.answer) is None), None):
        options.notes.append(
            tr(
                "Answers that are no letter or plain number are compared as text, such as {value} "
                "in {id}.",
                value=show(odd.answer),
                id=odd.id,
            )
        )
    if settings := sorted(SENT.keys() & map(setting_name, keys.unsent)):
        options.notes.append(
            tr(
                "{path}: type qa does not send its rows' {names}.",
                path=path,
                names=listing(settings),
            )
        )
    keys.unsent = {key: None for key in keys.unsent if setting_name(key) not in SENT}
    keys.note(path, options.notes)
    grade = None if ungraded else grader(options.scoring, letters)
    return workload_of("qa", [path], options, items, grade)


def _qa_item(
    row: Row, choices: dict[str, str], answer: str | None, options: Options, keys: RowKeys
) -> Request:
    subject = row.label(*_SUBJECT)
    values = choices | ({"subject": subject} if subject else {})
    prompt = ""
    if row.key(*_QUESTION) or not options.template:
        prompt = values["question"] = row.text(*_QUESTION)
    prompt += "".join(f"\n{letter}. {text}" for letter, text in choices.items())
    if answer and row.key(*_QUESTION) != row.key("prompt"):  # a `prompt` is complete as it is
        prompt += _ASK_LETTER if answer in tuple(LETTERS) else _ASK_BOXED
    text = prompt_of(replace(row, fields=row.without(*ANSWER)), options, prompt, **values)
    read = [
        row.key(*names) or "" for names in (_QUESTION, ANSWER, _SUBJECT, ("choices", "options"))
    ]
    others = values_of(row, *map(fold, (*read, *choices, *options.hints.columns)), *_GPQA)
    options.columns.keep(row, *map(fold, (read[0], read[-1], *choices)), *_GPQA)
    content = text if options.template else keys.attach(row, text, others)
    keys.leave(others)
    return Request(row.id, content, answer=answer, subject=subject)


def _choices(row: Row) -> dict[str, str]:
    """The options by letter: a list, or the columns A, B and so on."""
    listed = row.get("choices", "options")
    if listed is None:
        listed = [row.get(name) for name in takewhile(row.key, LETTERS.lower())]
        while listed and listed[-1] in ("", None):  # rows may have fewer options than columns
            listed.pop()
        if len(listed) < 2:
            return {}
    elif isinstance(listed, dict) and "".join(listed) == LETTERS[: len(listed)]:
        listed = list(listed.values())
    if not (
        isinstance(listed, list)
        and len(listed) <= len(LETTERS)
        and all(isinstance(text, str | int | float) and str(text).strip() for text in listed)
    ):
        raise row.wrong(
            tr("the options {value}", value=show(listed)),
            tr("a list of up to {most} texts", most=len(LETTERS)),
        )
    return dict(zip(LETTERS, map(str, listed), strict=False))


def _choices_and_answer(row: Row) -> tuple[dict[str, str], str | None]:
    if row.key(_GPQA[1]):
        return _shuffled(row)
    choices, value = _choices(row), row.get(*ANSWER)
    text = str(value).strip()
    if not isinstance(value, str | int | float) or not text or value != value:  # NaN
        raise row.wrong(
            tr("the answer {value}", value=show(value)), tr("a letter, a number or \\boxed{{}}")
        )
    if not choices:
        text = narrow(text)
        short = len(text) <= _SHORT_ANSWER and "\n" not in text
        return choices, gold(value) or (text if short else None)
    if type(value) is int and row.key("choices", "options") and 0 <= value < len(choices):
        return choices, LETTERS[value]
    if (letter := gold(text.upper())) in choices:
        return choices, letter
    raise row.wrong(
        tr("the answer {value}", value=show(value)), tr("one of {names}", names=enumerated(choices))
    )


def _shuffled(row: Row) -> tuple[dict[str, str], str]:
    """GPQA lists the right option first. Hashing gives an order that is the same everywhere."""
    question = row.text(*_QUESTION).strip()
    order = sorted(_GPQA, key=lambda name: hashlib.sha256(f"{name}{question}".encode()).digest())
    choices = {LETTERS[place]: row.text(name).strip() for place, name in enumerate(order)}
    return choices, LETTERS[order.index(_GPQA[0])]


QA_TYPE = DatasetType(
    phrase("A table or JSON with question (or problem) and answer"),
    lambda head: any(map(head.has, _QUESTION)),
    _load_qa,
    ("subjects", "template", "scoring"),
)
