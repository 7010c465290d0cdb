"""The commands that only read their flags and call the rest, which they import when run."""

import contextlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.shell_completion import get_completion_class

from benchclient.base.language import chosen, set_language, tr
from benchclient.base.system import start_module
from benchclient.base.text import printable_json
from benchclient.cli.loading import loading
from benchclient.cli.streams import reader_has_left
from benchclient.console.flags import (
    Command,
    config_file_flag,
    config_flag,
    flags_of,
    given,
    option,
    switch,
    unpassed_lang_flag,
)
from benchclient.errors import BenchError
from benchclient.options import values as v
from benchclient.options.lang import LANG
from benchclient.options.option import Use, build, declared
from benchclient.options.spec import Spec
from benchclient.runner.display import Display
from benchclient.simulator.spec import Settings
from benchclient.workloads.fetch import HUBS, SETS, dataset_folders, is_complete
from benchclient.workloads.fetch import fetch as fetch_set

# Fewer slots than the concurrency, and one failure, so that the report has a finding to show.
_SIMULATOR = (
    *("--port", "0", "--management-port", "0", "--exit-with-stdin", "--ready-after", "1"),
    *("--scheduler", "--step-ms", "7", "--jitter", "0.2", "--slots", "8", "--prefix-cache"),
    *("--output-tokens", "40", "--fault", "http_503=2%", "--lang", "en"),
)

_IGNORED = ("duration", "ramp_up", "repeat", "junit", "serve")  # in a config written for `run`

# zsh knows `compdef` only after `compinit`, which a bare ~/.zshrc does not run.
_PRELUDES = {
    "bash": "",
    "zsh": "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n",
    "fish": "",
}


@click.command(cls=Command, params=flags_of(declared(Spec)), first=declared(Spec, Use.MOST_USED))
@config_flag
@option("--case", "NAME", v.texts, "Only this case of the config.", (), repeatable=True)
@option("--repeat", "N", v.whole(1), "Make N runs, so that `compare` sees the noise between them.")
@option("--junit", "FILE", v.text, "Write each gate's outcome as JUnit XML.", uses=Use.FILE)
def run(case: tuple[str, ...], **values: Any) -> int:
    """Benchmark a server, and write a run folder.

    \b
      benchclient run --url http://SERVER:8000 --dataset path/to/cmmlu --requests 500

    Times are seconds, or 90s, 5m. Most runs need only the first twelve flags.
    """
    with loading():
        from benchclient.features.cases import run_batch

    return run_batch(given(values), case)


@click.command(cls=Command, params=flags_of(declared(Spec, Use.DEMO)), needs_unix=True)
def demo(**values: Any) -> int:
    """Benchmark the built-in simulator with the bundled sample. Needs no server and no data."""
    with loading():
        from benchclient.console.output import finish
        from benchclient.runner.run import execute

    with _simulator() as addresses:
        sample = {"dataset": "sample", "label": tr("simulated demo")}
        spec = build(Spec, sample | addresses | given(values))
        return finish(lambda: execute(spec, Display()))


@contextlib.contextmanager
def _simulator() -> Iterator[dict[str, str]]:
    with start_module("benchclient", "simulate", *_SIMULATOR, stderr=subprocess.DEVNULL) as process:
        try:
            if not process.stdout or not (line := process.stdout.readline()):
                raise BenchError(
                    tr("The simulator did not start. `benchclient simulate` shows why.")
                )
            where = json.loads(line)
            management = where["management_url"]
            yield {"url": where["url"], "management_url": management, "metrics_url": management}
        finally:
            process.kill()


@click.command(cls=Command, params=flags_of(declared(Spec, Use.PROMPTS)))
@config_file_flag
def prompts(**values: Any) -> None:
    """Print what `run` would send, in its order, as JSON lines with item, prompt and answer.

    \b
      benchclient prompts --dataset sample --shots 0 --requests 3
    """
    with loading():
        from benchclient.runner.config import with_config
        from benchclient.runner.plan import make_plan
        from benchclient.runner.prompt_rows import rows_with_classes

    options = with_config(given(values), sends=False)
    plan = make_plan(build(Spec, {key: options[key] for key in options if key not in _IGNORED}))
    notes = [note for part in plan.parts.values() for note in part.workload.notes]
    for sessions in filter(None, (part.sessions for part in plan.parts.values())):
        notes += (notice.message for notice in sessions.notices())
        notes.append(
            tr(
                "Each call of a session is a row. As a --dataset, these rows are single requests, "
                "with no order or pauses."
            )
        )
    for note in dict.fromkeys(notes):
        Display().note(tr("Note: {message}", message=note))
    # Its own handle, which unlike sys.stdout notices when the reader has left, as with `| head`.
    try:
        with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as out:
            for row in rows_with_classes(plan):
                line = json.dumps(row, ensure_ascii=False)
                out.write(printable_json(line).encode() + b"\n")
    except OSError as error:
        if not reader_has_left(error):
            raise


@click.command(cls=Command, params=[unpassed_lang_flag(replace(LANG, default=None))])
@click.argument("folder", type=click.Path(path_type=Path), metavar="RUN")
@option(
    "--format",
    "TOOL",
    v.one_of("mindie", "aisbench", "perfetto"),
    "mindie or aisbench: show that tool's tables, and write its files into RUN. "
    "perfetto: write RUN/perfetto.json, a trace of every request for ui.perfetto.dev.",
)
def report(folder: Path, format: str | None) -> int:
    """Rebuild the reports of RUN (a run, a folder of runs or a sweep), also after a crash.

    They stay in the run's own language, unless --lang or BENCHCLIENT_LANG names one.
    """
    with loading():
        from benchclient.console.output import finish, show_run, show_sweep, show_trace
        from benchclient.features.generate.tally import with_tally
        from benchclient.features.sweep.spec import SWEEP
        from benchclient.reports.result import Run, as_folder, open_manifest, rebuild
        from benchclient.store.folder import runs_below

    lang = chosen()
    if (folder / SWEEP).is_file() and not format:
        from benchclient.features.sweep.report import rebuild_sweep

        sweep = rebuild_sweep(folder, lang)
        set_language(sweep._document.lang)
        show_sweep(sweep)
        return 0
    show = show_run
    if format == "perfetto":
        show = show_trace
    elif format:
        from benchclient.features.mindie.report import report_aisbench, report_mindie

        show = report_mindie if format == "mindie" else report_aisbench

    def again(folder: Path) -> Run:
        manifest = open_manifest(folder, lang, live=format is None)
        set_language(manifest.spec["lang"])
        return rebuild(folder, manifest, with_tally, trace=format == "perfetto")

    named = as_folder(folder)
    for one in (named.is_dir() and runs_below(named)) or [named]:
        finish(partial(again, one), show)
    return 0


@click.command(
    cls=Command,
    help="Download a public data set into datasets/NAME, where `--dataset NAME` finds it.\n\n"
    f"NAME is one of {', '.join(SETS)}.",
    epilog="HF_ENDPOINT and MODELSCOPE_ENDPOINT name mirrors. HTTPS_PROXY is honoured too.",
)
@click.argument("name", type=click.Choice(list(SETS), case_sensitive=False), metavar="NAME")
@option("--source", "HUB", v.one_of(*HUBS), f"{' or '.join(HUBS)}.", "huggingface")
@option(
    "--into",
    "FOLDER",
    v.text,
    "Make FOLDER/NAME. By default BENCHCLIENT_DATASETS, or datasets.",
    uses=Use.FOLDER,
)
@switch("--force", "Download again, though it is there.")
@switch("--no-checksum", "Accept a file that differs from the known one.")
def fetch(name: str, source: str, into: str | None, force: bool, no_checksum: bool) -> None:
    public = SETS[name]
    folder = (Path(into).expanduser() if into else dataset_folders()[0]) / name
    with Display() as display:
        display.note(f"{public.credit}\n" + tr("Licence: {licence}", licence=public.licence))
        if is_complete(folder) and not force:
            display.note(
                tr("It is in {folder} already. --force downloads it again.", folder=folder)
            )
        else:
            parquet = any(file.endswith(".parquet") for file in public.copies[source].files)
            if parquet and not importlib.util.find_spec("pyarrow"):
                display.note(
                    tr(
                        "Warning: {hub} has {name} as Parquet. Reading it needs: pip install "
                        "'benchclient[parquet]'",
                        hub=HUBS[source].title,
                        name=name,
                    )
                )
            display.restart()
            show = partial(_show, display)
            fetch_set(
                name, source, folder, checksums=not no_checksum, note=display.note, progress=show
            )
        # By name, a file or folder of that name here would be taken instead.
        by_name = folder.parent == dataset_folders()[0] and not Path(name).exists()
        dataset = name if by_name else shlex.quote(str(folder))
        display.note(
            tr("Use it with: benchclient run --url URL --dataset {dataset}", dataset=dataset)
        )
    click.echo(folder)


def _show(display: Display, file: str, size: int, total: int | None) -> None:
    if display.due:
        if total:
            amount = tr(
                "{size:,.1f} of {total:,.1f} MB", size=size / 1000000.0, total=total / 1000000.0
            )
            display.progress(file, amount, size / total)
        else:
            display.progress(file, f"{size / 1e6:,.1f} MB", None)


@click.command(cls=Command, params=flags_of(declared(Settings)), needs_unix=True)
@switch("--exit-with-stdin", "Never outlive the process that started it.", hidden=True)
def simulate(exit_with_stdin: bool, **values: Any) -> None:
    """Start a simulated inference server with known delays and faults.

    \b
      benchclient simulate --ttft-ms 80 --itl-ms 15 --slots 8 --fault http_500=5%
      benchclient simulate --scheduler --kv-tokens 4000 --truth-log truth.jsonl

    Once it listens, it prints its addresses as one line of JSON. Write a share as 10% or 0.1.
    """
    import asyncio

    from benchclient.simulator.server import serve

    asyncio.run(serve(build(Settings, given(values)), exit_with_stdin))


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(list(_PRELUDES)), metavar="SHELL")
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that makes SHELL complete commands, flags and their values.

    Put its line in the shell's start-up file:

    \b
      ~/.bashrc                   eval "$(benchclient completion bash)"
      ~/.zshrc                    eval "$(benchclient completion zsh)"
      ~/.config/fish/config.fish  benchclient completion fish | source
    """
    writer = get_completion_class(shell)
    assert writer
    script = writer(ctx.find_root().command, {}, "benchclient", "_BENCHCLIENT_COMPLETE").source()
    click.echo(_PRELUDES[shell] + script, nl=False)
