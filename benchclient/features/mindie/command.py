"""Running MindIE Benchmark's command line: an ordinary run for each of its rates."""

import csv
import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchclient.base.files import cannot_write, replacing
from benchclient.base.language import plural, tr
from benchclient.console.output import ask_for_passwords, finish
from benchclient.errors import BadInput
from benchclient.features.mindie.figures import succeeded
from benchclient.features.mindie.report import ItemOf, finder, item_key, measured, show_mindie
from benchclient.features.mindie.translate import translate
from benchclient.options import values as v
from benchclient.options.config import overlay
from benchclient.options.option import build
from benchclient.options.spec import Spec
from benchclient.reports.command import command_line
from benchclient.reports.exports import as_text
from benchclient.reports.result import Run
from benchclient.runner.abilities import check_protocol
from benchclient.runner.config import with_config
from benchclient.runner.display import Display
from benchclient.runner.plan import Plan, make_plan
from benchclient.runner.probe import Probe, base_url, inference_tls, management_tls
from benchclient.runner.series import open_series
from benchclient.runner.server import wait_until_ready
from benchclient.store.folder import claim_folder, new_folder
from benchclient.workloads.synthetic import Tokenizer

_PROBE_TIMEOUT = 5.0


def benchmark(old: SimpleNamespace, run_flags: dict[str, Any]) -> int:
    added = with_config(run_flags)
    for name, old_name in (("out", "SavePath"), ("rate", "RequestRate")):
        if added.get(name):
            raise BadInput(
                tr(
                    "With MindIE Benchmark's flags, use --{old}, not --{new}.",
                    old=old_name,
                    new=name,
                )
            )
    translation, display = translate(old), Display()
    for note in translation.notes:
        display.note(tr("Note: {note}", note=note))
    rates = old.RequestRate or [None]
    options = ask_for_passwords(overlay(translation.options, added))
    plan = _plan(build(Spec, options | {"rate": rates[0]}), old.ModelPath, display)
    show = _reporter(old, translation.save_path, plan, display)

    spec, size = plan.spec, len(plan.workload.items)
    if (old.RequestCount or 0) > size and spec.requests == old.RequestCount:
        display.note(
            plural(
                "Note: --RequestCount never repeats data, so it is 1 request.",
                "Note: --RequestCount never repeats data, so it is {count:,} requests.",
                size,
            )
        )
        spec = replace(spec, requests=size)
    sends_text = old.TestType == "vllm_client" and old.Tokenizer
    if sends_text and "protocol" not in added and _is_mindie(spec, display):
        spec = replace(spec, protocol="vllm-generate")

    plans = (replace(plan, spec=replace(spec, rate=rate)) for rate in rates)
    return max(finish(partial(_measure, one, translation.save_path), show) for one in plans)


def _plan(spec: Spec, model_path: str, display: Display) -> Plan:
    """With the model's tokenizer if it has one. That is slow to load, so it is not tried first."""
    if spec.tokenizer:
        return make_plan(spec)
    folder = v.path(model_path)  # absolute, so that it is never taken for a hub's name
    try:
        return make_plan(replace(spec, tokenizer=folder))
    except BadInput:
        try:
            Tokenizer(folder)
        except BadInput as problem:
            display.note(
                tr(
                    "Warning: --ModelPath gives no tokenizer, so the rows that need one show `-`. "
                    "{problem}",
                    problem=problem,
                )
            )
            return make_plan(spec)
        raise  # the tokenizer was not the cause


def _is_mindie(spec: Spec, display: Display) -> bool:
    """The old test: its management port answers this route."""
    if not spec.management_url:
        return False
    route = "/v2/health/ready"
    inference = Probe(spec, base_url(spec), inference_tls(spec))
    management = Probe(spec, spec.management_url[0].without(route), management_tls(spec))
    with display:
        wait_until_ready(inference, management, spec.ready_timeout, display)
    return management.get(route, _PROBE_TIMEOUT).status == 200


def _measure(plan: Plan, save_path: Path) -> Run:
    spec, display = plan.spec, Display()
    check_protocol(plan)  # before a folder is made for it
    display.note(
        tr(
            "The same run in benchclient's own flags:\n  {command}",
            command=command_line(spec.stored()),
        )
    )
    label = spec.label or plan.workload.kind + (f"-rate{spec.rate:g}" if spec.rate else "")
    folder = claim_folder(str(new_folder(label, save_path)), label)
    with open_series(plan, display, folder=folder) as series:
        return series.run(series.folder)


def _reporter(
    old: SimpleNamespace, folder: Path, plan: Plan, display: Display
) -> Callable[[Run], None]:
    item_of = finder(plan.workload)
    savers: list[Callable[[Run], None]] = []
    if plan.workload.kind == "humaneval":
        path = writable("--SaveHumanEvalOutputFile", old.SaveHumanEvalOutputFile, folder)
        savers.append(partial(write_completions, path))
    if old.SaveTokensPath and old.Tokenizer and not plan.tokenizer:
        display.note(tr("Warning: --SaveTokensPath has no effect without a tokenizer."))
    elif old.SaveTokensPath:
        path = writable("--SaveTokensPath", old.SaveTokensPath, folder)
        savers.append(partial(append_tokens, path, item_of=item_of, tokenizer=plan.tokenizer))

    def show(run: Run) -> None:
        show_mindie(run, folder, old.DatasetPath or "synthetic", item_of)
        for save in savers:
            save(run)

    return show


def writable(flag: str, name: str, save_path: Path) -> Path:
    """Refuses now what would otherwise fail only after the whole run."""
    path = Path(v.path(name))
    if path.is_dir():
        raise BadInput(tr("{flag} {path} is a folder. Give a file's name.", flag=flag, path=path))
    place = path if path.exists() else path.parent
    if place != save_path and not os.access(place, os.W_OK):  # --SavePath is made later
        raise BadInput(
            tr(
                "{flag} {path} cannot be written: check that its folder exists.",
                flag=flag,
                path=path,
            )
        )
    return path


def append_tokens(path: Path, run: Run, item_of: ItemOf, tokenizer: Tokenizer | None) -> None:
    """Ids that did not cross the wire come from encoding the text."""

    def encoded(text: str | None, special_tokens: bool = False) -> list[int] | str:
        if tokenizer is None or text is None:
            return "-"
        return tokenizer.encode(text, special_tokens=special_tokens)

    try:
        with path.open("a", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            for record in measured(run):
                if succeeded(record) and (item := item_of(record)):
                    prompt = item.token_ids or encoded(item.text, special_tokens=True)
                    reply = record.token_ids or encoded(record.text)
                    writer.writerow([as_text(item_key(record, run._manifest)), prompt, reply])
    except OSError as error:
        raise cannot_write(path, error) from None


def write_completions(path: Path, run: Run) -> None:
    """A request that failed gets an empty completion: HumanEval's grader wants every task."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for record in measured(run):
            completion = record.text if record.status == "ok" else ""
            print(json.dumps({"task_id": record.item, "completion": completion}), file=file)
