"""What a run records and says of the workers that died."""

from collections.abc import Iterator

from benchclient.base.language import phrase
from benchclient.protocols.script import Script
from benchclient.runner.workers import Worker
from benchclient.store.manifest import Notice, warning
from benchclient.store.record import Failure, Phase, Record, blank
from benchclient.worker.messages import Job
from benchclient.workloads.synthetic import WORDS


def lost_record(job: Job, turns_done: int, phase: Phase, worker: Worker) -> Record:
    failure = Failure.of("client", phrase("its worker died ({death})", death=worker.death))
    record = blank(job.seq + turns_done, job.request.id, phase, failure)
    record.worker, record.replica = worker.number, job.replica
    if job.more_words:
        record.prompt_characters = len(job.whole_request(WORDS).text)
    if isinstance(job.follow_up, Script):
        call = job.follow_up.calls[turns_done]
        record.turn, record.turns = turns_done + 1, job.requests
        record.step, record.agent, record.ends_session = call.step, call.agent, True
    elif job.follow_up:
        record.turn, record.turns = turns_done + 1, 1 + len(job.request.turns)
    return record


def losses(dead: list[Worker], unconfirmed: int) -> Iterator[Notice]:
    """A lost machine is named once, however many workers it had."""
    yield from {notice.message: notice for notice in map(_death, dead)}.values()
    if unconfirmed:
        yield warning(
            "unconfirmed",
            "It held more requests, which have no record: {count:,}. It may have sent some of them "
            "after its last report.",
            count=unconfirmed,
        )


def _death(worker: Worker) -> Notice:
    machine = worker.machine
    if machine and machine.lost:
        return warning(
            "worker_died",
            "The machine {name} was lost ({death}), so the run was stopped. Its open requests "
            "count as `client` failures. Check its Dask worker and the network, and run again.",
            name=machine.name,
            death=worker.death,
        )
    number: object = worker.number
    if machine:
        number = phrase("{number} ({machine})", number=number, machine=machine.name)
    return warning(
        "worker_died",
        "Worker {number} died ({death}), so the run was stopped. Its open requests "
        "count as `client` failures. Check its machine's memory, and run again.",
        number=number,
        death=worker.death,
    )
