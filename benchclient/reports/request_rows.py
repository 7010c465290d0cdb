"""`requests.csv`: a row for each measured request."""

import functools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from benchclient.reports.clock import Clock
from benchclient.reports.exports import as_text
from benchclient.store.metrics import METRICS, Kind, Metric, Show
from benchclient.store.record import Record

Cell = Callable[[Record], object]

_TEXT_SHOWN = 200


def with_request_rows(
    records: Iterable[Record], kind: Kind, writer: Any, clock: Clock, mixed: bool = False
) -> Iterator[Record]:
    """Passes the records on and writes the measured ones, so that the file is read once."""
    columns = _request_columns(kind, clock, mixed)
    writer.writerow(columns)
    for record in records:
        if record.phase == "measure":
            writer.writerow([cell(record) for cell in columns.values()])
        yield record


def _request_columns(kind: Kind, clock: Clock, mixed: bool) -> dict[str, Cell]:
    """Whatever a user or a server worded goes through `as_text`."""
    of_text: dict[str, Cell] = {
        **{name: _word(name) for name in ("output_source", "finish_reason", "expected", "answer")},
        "correct": lambda one: int(one.correct) if one.is_scored else None,
        "text_start": lambda one: as_text(one.text and one.text[:_TEXT_SHOWN].replace("\n", "\\n")),
    }
    return {
        "seq": attrgetter("seq"),
        "item": lambda one: as_text(one.item),
        "status": lambda one: "dropped" if one.dropped else one.status,
        "error_kind": lambda one: one.error and as_text(one.error.kind),
        "error_message": lambda one: one.error and as_text(one.error.message),
        **{name: attrgetter(name) for name in ("sent_s", "due_s")},
        **{one.column or one.key: _metric_cell(one) for one in kind.showing(Show.CSV)},
        **(of_text if kind.generates else {}),
        **{name: attrgetter(name) for name in ("worker", "replica")},
        "sent_at": lambda one: clock.iso(one.sent_s),
        "ended_at": lambda one: clock.iso(one.ended_s),
        **({"class": _word("class_name")} if mixed else {}),
    }


def _word(name: str) -> Cell:
    """For a column whose few values recur in every row."""
    read, safe = attrgetter(name), functools.lru_cache(256)(as_text)
    return lambda one: safe(read(one))


def _metric_cell(metric: Metric) -> Cell:
    read = request_value(metric)
    if metric.read_all or metric.key in Record.__struct_fields__:
        return read
    return lambda one: (worked_out := read(one)) and round(worked_out, 4)


def request_value(metric: Metric) -> Callable[[Record], float | None]:
    """Reads one request's value: the largest, if it has several."""
    if read_all := metric.read_all:
        return lambda one: max(values) if (values := read_all(one)) else None
    if metric.derived != "from_due":
        return metric.read or attrgetter(metric.key)
    as_sent = request_value(METRICS[metric.of])

    def from_due(record: Record) -> float | None:
        if (value := as_sent(record)) is None or record.sent_s is None or record.due_s is None:
            return None
        return value + (record.sent_s - record.due_s) * 1e3

    return from_due
