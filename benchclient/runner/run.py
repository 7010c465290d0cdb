"""One run, from its spec to its report."""

import contextlib
import math
import platform
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from benchclient import __version__
from benchclient.base.language import joined, plural, sentences, speaking, tr
from benchclient.base.system import run_at_low_priority, stop_requests, usable_cores
from benchclient.errors import BadInput, BenchError, Interrupted
from benchclient.options.classes import class_options, spec_of_class
from benchclient.options.option import declared, flag
from benchclient.options.slo import check_watched
from benchclient.options.spec import Spec
from benchclient.reports.facts import dataset_words
from benchclient.reports.result import Run, rebuild
from benchclient.runner.abilities import check_protocol
from benchclient.runner.annotate import Annotators
from benchclient.runner.display import Display
from benchclient.runner.plan import Plan, make_plan
from benchclient.runner.probe import server_url, target_of
from benchclient.runner.sampler import samplers_for
from benchclient.runner.server import discover_server, generation_of
from benchclient.runner.session import JobSource, Session
from benchclient.runner.workers import Workers, local_workers
from benchclient.store.folder import RunWriter, new_folder, refuse_if_taken
from benchclient.store.manifest import (
    ClassInfo,
    ClientInfo,
    Manifest,
    Notice,
    ServerInfo,
    WorkloadInfo,
    warning,
)
from benchclient.worker.messages import Setup
from benchclient.workloads.corpus import Corpus
from benchclient.workloads.synthetic import WORDS

_STREAMS_PER_WORKER = 256
_RATE_PER_WORKER = 25  # as many streams, if a reply takes ten seconds
_MOST_AUTOMATIC = 16


def execute(
    spec: Spec, display: Display, plan: Plan | None = None, source: JobSource | None = None
) -> Run:
    """A run that was cut short is reported too: the error that is raised holds it as `run`."""
    with speaking(spec.lang):
        return _execute(spec, display, plan, source)


def _execute(spec: Spec, display: Display, plan: Plan | None, source: JobSource | None) -> Run:
    server_url(spec)
    check_watched(spec.slo, spec.keep_going)
    if spec.out:
        refuse_if_taken(Path(spec.out).expanduser())
    plan = plan or make_plan(spec)
    check_protocol(plan)
    if not plan.start:  # once for a series of runs
        for part in plan.parts.values():
            _introduce(part, display)
    with display, contextlib.ExitStack() as cleanup:
        workers = cleanup.enter_context(start_workers(plan, display))
        server, generation, notices = discover_server(plan, display)
        if any(part.sessions for part in plan.parts.values()):
            plan = replace(plan, server=server)
        # Read together, so that `started` plus a record's time is the time of day.
        origin_ns, started = time.monotonic_ns(), datetime.now()
        samplers = samplers_for(spec, server, origin_ns)
        setup = Setup(
            worker=0,
            targets=list(map(target_of, spec.replicas, server.routes)),
            protocol=spec.wire,
            generation=generation,
            by_class={name: generation_of(one, server) for name, one in plan.parts.items() if name},
            idle_timeout=spec.idle_timeout,
            request_timeout=spec.request_timeout,
            origin_ns=origin_ns,
            backs_off=source is None,
            vocabulary=WORDS,
        )
        manifest = _manifest(plan, server, workers, notices, started)
        if source:
            source.begin(manifest)
        workers.greet(setup, min(plan.slots or 1, plan.requests or plan.slots or 1))
        label = spec.label or ("simulated" if server.simulated else plan.workload.kind)
        with stop_requests() as stop:
            writer = RunWriter(
                Path(spec.out).expanduser() if spec.out else new_folder(label), manifest
            )
            annotator = Annotators(plan)
            session = Session(
                plan, workers, writer, annotator, samplers, display, stop, origin_ns, source
            )
            fault = _run_session(session)
            cleanup.close()  # the report needs no workers, and may need their memory
            try:
                annotator.save_columns(writer.folder)
                run = rebuild(writer.folder, manifest, source.amend if source else None)
            except BenchError as error:
                raise BenchError(_kept(fault or error, writer.folder), error.run) from None
    if manifest.status == "crashed":
        lost = any(machine.lost for machine in workers.machines)
        cause = fault or (tr("A machine was lost.") if lost else tr("A worker died."))
        raise BenchError(_kept(cause, writer.folder), run)
    if stop.is_set():
        raise Interrupted(run)
    return run


def _kept(cause: BenchError | str, folder: Path) -> str:
    kept = tr("What was written is kept: `benchclient report {folder}` shows it.", folder=folder)
    return sentences(str(cause), kept)


def _run_session(session: Session) -> BenchError | None:
    writer = session.writer
    try:
        run_at_low_priority(session.run)
        writer.save_manifest()
    except BadInput:
        writer.discard()
        raise
    except BenchError as fault:
        writer.manifest.status = "crashed"
        writer.manifest.notices.append(warning("client_failed", "{words}", words=fault.words))
        with contextlib.suppress(BenchError):
            writer.save_manifest()
        return fault
    finally:
        writer.close()
    return None


def _introduce(plan: Plan, display: Display) -> None:
    workload = plan.workload
    if workload.kind not in ("synthetic", "needle", "needle-zh", "agent"):
        if plan.sessions:
            size = plural("1 session", "{count:,} sessions", len(workload.items))
        elif plan.spec.generates:
            size = plural("1 prompt", "{count:,} prompts", len(workload.items))
        else:
            size = plural("1 request", "{count:,} requests", len(workload.items))
        shots = workload.shots and tr("{shots}-shot", shots=workload.shots)
        kind = joined(dataset_words(workload.kind), shots)
        display.note(
            tr("Loaded {size} ({kind}) from {source}", size=size, kind=kind, source=workload.source)
        )
    for note in workload.notes:
        display.note(tr("Note: {message}", message=note))


def _manifest(
    plan: Plan, server: ServerInfo, workers: Workers, notices: list[Notice], started: datetime
) -> Manifest:
    spec = plan.spec
    secrets = [
        name for name, option in declared(Spec).items() if option.secret and getattr(spec, name)
    ]
    places = {"url": spec.url, "proxy": [spec.proxy]}
    logins = [name for name, given in places.items() if any(one and one.login for one in given)]
    in_force = plan.in_force()
    return Manifest(
        kind=spec.kind,
        started=started.astimezone().isoformat(timespec="milliseconds"),
        spec=in_force,
        implied=[name for name in in_force if in_force[name] and not getattr(spec, name)],
        client=ClientInfo(
            version=__version__,
            python=platform.python_version(),
            system=f"{platform.system()} {platform.release()} {platform.machine()}",
            cores=usable_cores(),
            workers=len(workers.all),
            machines=workers.machines,
            secrets_used=[*map(flag, secrets + logins), *spec.header],
        ),
        server=server,
        workload=_workload_info(plan),
        classes={name: _class_info(plan, name) for name in plan.shares},
        notices=notices,
    )


def _workload_info(plan: Plan) -> WorkloadInfo:
    spec, workload = plan.spec, plan.workload
    # In a mix, each class has a text of its own.
    corpus = plan.filler if isinstance(plan.filler, Corpus) and workload.kind != "mix" else None
    return WorkloadInfo(
        kind=workload.kind,
        source=workload.source,
        items=len(workload.items),
        start=plan.start,
        salt=plan.salt if plan.cache == "cold" or spec.prefix_tokens or plan.sessions else None,
        text_digest=corpus.digest if corpus else None,
        text_words=corpus.words if corpus else None,
        shots=workload.shots,
        transcripts=workload.transcripts,
        averaged_over=workload.averaged_over,
        categories={name: list(subjects) for name, subjects in workload.categories.items()},
    )


def _class_info(plan: Plan, name: str) -> ClassInfo:
    share = plan.shares[name]
    if part := plan.parts.get(name):
        workload = _workload_info(part)
    else:  # some of a file's rows
        part = replace(plan, spec=spec_of_class(plan.spec, name))
        workload = _workload_info(plan)
        workload.items, workload.start = round(workload.items * share), 0
    workload.salt = None  # each stream of jobs draws its own
    in_force = part.in_force()
    own = {key: in_force[key] for key in class_options() if key != "slo"}
    return ClassInfo(share=share, spec=own, workload=workload)


def start_workers(plan: Plan, display: Display) -> AbstractContextManager[Workers]:
    if not plan.spec.cluster:
        return local_workers(len(worker_machines(plan, [usable_cores()])))
    try:
        from benchclient.runner.cluster.links import cluster_workers
    except ImportError:
        raise BadInput(tr("--cluster needs: pip install 'benchclient[cluster]'")) from None
    return cluster_workers(plan, lambda cores: worker_machines(plan, cores), display)


def worker_machines(plan: Plan, cores: Sequence[int]) -> list[int]:
    """The machine of each worker. They alternate, so that a small load is spread too."""
    counts = [plan.spec.workers or _automatic_worker_count(plan, len(cores), own) for own in cores]
    rounds = ([n for n, count in enumerate(counts) if count > turn] for turn in range(max(counts)))
    most = min(filter(None, (plan.slots, plan.requests)), default=None)
    return [machine for machines in rounds for machine in machines][:most]


def _automatic_worker_count(plan: Plan, machines: int, cores: int) -> int:
    """One core is left to the coordinator, or to Dask."""
    loads = (plan.slots, _STREAMS_PER_WORKER), (plan.rate, _RATE_PER_WORKER)
    wanted = [math.ceil(load / machines / each) for load, each in loads if load]
    return max(min(*wanted, cores - 1, _MOST_AUTOMATIC), 1)
