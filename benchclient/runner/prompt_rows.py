"""A plan's prompts as rows, for `benchclient prompts`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from benchclient.protocols.base import present
from benchclient.protocols.script import Script
from benchclient.runner.agents import call_rows
from benchclient.runner.plan import Plan
from benchclient.worker.messages import Job
from benchclient.workloads.synthetic import ENDLESS, WORDS


def prompt_rows(plan: Plan) -> Iterator[dict[str, Any]]:
    """What would be measured, as rows that `--dataset` reads back."""
    return chain.from_iterable(_rows_by_job(plan))


def rows_with_classes(plan: Plan) -> Iterator[dict[str, Any]]:
    """`prompt_rows`, each with its `class`. `--class-column class` reads them back."""
    if not plan.shares:
        yield from prompt_rows(plan)
        return
    endless = {
        name: replace(part, spec=replace(part.spec, requests=ENDLESS))
        for name, part in plan.parts.items()
    }
    rows = {name: _rows_by_job(part) for name, part in endless.items()}
    for job in plan.measured():
        for place, row in enumerate(next(rows.get(job.class_name) or rows[""])):
            yield row | {"class": job.class_name} | present(due_s=None if place else job.due_s)


def _rows_by_job(plan: Plan) -> Iterator[Iterable[dict[str, Any]]]:
    for position, job in zip(plan.positions(), plan.measured(), strict=False):
        if isinstance(job.follow_up, Script):
            yield call_rows(job, job.follow_up)
        else:
            yield [_row(plan, position, job)]


def _row(plan: Plan, position: int, job: Job) -> dict[str, Any]:
    request = job.whole_request(WORDS)
    if request.recorded:
        body = request.recorded_body(request.recorded)
        return present(item=request.id, due_s=job.due_s, request=body)
    content = request.content.as_row()
    if request.turns:  # the server's replies will come between the turns
        content["messages"] = [*chain(request.messages, *request.turns[: job.requests - 1])]
    has_limit = plan.spec.output_tokens or plan.item(position).max_tokens
    limit = request.max_tokens if has_limit else None
    row = {"item": request.id, **content, "answer": request.answer, **(request.fields or {})}
    return row | present(
        depth=request.depth, max_tokens=limit, due_s=job.due_s, model=request.model
    )
