"""What `run` does with its options: one run, repeats of it, or each case of a config in turn."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchclient.base.files import write_named, write_text
from benchclient.base.language import enumerated, tr
from benchclient.console.output import ask_for_passwords, end_with, finish, shown_path
from benchclient.errors import BadInput, BenchError, Interrupted
from benchclient.features.case_report import Case, cases_document, checks_of
from benchclient.features.repeats import REPEATS, mean_accuracy, mean_document, save_mean
from benchclient.options import values
from benchclient.options.config import overlay
from benchclient.options.option import build, parse_value
from benchclient.options.spec import Spec
from benchclient.reports import terminal
from benchclient.reports.exports import TestCase, to_junit
from benchclient.reports.html import to_html
from benchclient.reports.result import Run
from benchclient.runner.abilities import check_protocol
from benchclient.runner.config import with_config
from benchclient.runner.display import Display
from benchclient.runner.plan import make_plan
from benchclient.runner.series import runs_of
from benchclient.store.folder import claim_folder, slug

Options = dict[str, Any]


def run_batch(flags: Options, chosen: Sequence[str]) -> int:
    options = with_config(flags)
    tables: dict[str, Options] = options.pop("cases", {})
    if unknown := [name for name in chosen if name not in tables]:
        raise BadInput(
            tr(
                "There is no case '{name}'. The config has: {names}.",
                name=unknown[0],
                names=enumerated(tables) or tr("none"),
            )
        )
    junit = options.pop("junit", None)
    checks: list[TestCase] = []
    with contextlib.ExitStack() as cleanup:
        if junit is not None:  # written also after Ctrl-C or an error
            cleanup.callback(_write_junit, _writable(junit), checks)
        if not tables:
            name = str(options.get("label", "run"))
            return _run_case(name, ask_for_passwords(options), checks, [])
        typed = {key: value for key, value in flags.items() if key in options}
        cases = {}
        for name in chosen or tables:
            case = overlay(options | {"label": name}, tables[name])
            cases[name] = ask_for_passwords(overlay(case, typed))
        _check_cases(cases, checks)
        with claim_folder(options.get("out"), str(options.get("label", "cases"))) as folder:
            try:
                outcomes = list(_run_cases(cases, folder, checks))
            finally:
                _write_junit(folder / "junit.xml", checks)
    document = cases_document(outcomes, checks)
    terminal.show(document)
    write_text(folder / "report.html", to_html(document, folder))
    end_with(tr("The batch is in {place}", place=shown_path(folder)))
    return max(one.code for one in outcomes)


def _writable(junit: object) -> Path:
    path = Path(parse_value("junit", values.text, junit)).expanduser()
    if not path.parent.is_dir() or path.is_dir():
        raise BadInput(
            tr(
                "--junit {path} cannot be written: it needs to be a file in a folder that exists.",
                path=path,
            )
        )
    return path


def _write_junit(path: Path, checks: list[TestCase]) -> None:
    write_named(path, to_junit(checks))


def _check_cases(cases: dict[str, Options], checks: list[TestCase]) -> None:
    """Finds the last case's typo now, and not after hours of the others."""
    for name, case in cases.items():
        with _noted_as_error(name, checks):
            try:
                runs_of(case, Display())  # checks the options, and runs nothing yet
            except BadInput as error:
                raise BadInput(tr("Case {name}: {error}", name=name, error=error)) from None
    # A file that has gone missing overnight must not cost the other cases their results.
    for name, case in list(cases.items())[1:]:
        try:
            spec = build(Spec, {key: value for key, value in case.items() if key != "repeat"})
            check_protocol(make_plan(spec))
        except BenchError as error:
            Display().warn(tr("case {name} will fail. {error}", name=name, error=error))


def _run_cases(cases: dict[str, Options], folder: Path, checks: list[TestCase]) -> Iterator[Case]:
    for number, (name, case) in enumerate(cases.items(), start=1):
        title = tr("Case {number} of {count}: {name}", number=number, count=len(cases), name=name)
        Display().note(f"\n{title}")
        done: list[Run] = []
        try:
            code = _run_case(name, case | {"out": str(folder / slug(name))}, checks, done)
        except BenchError as error:
            Display().note(tr("Error: {message}", message=error))
            code = error.exit_code
        yield Case(name, code, done)


def _run_case(name: str, options: Options, checks: list[TestCase], done: list[Run]) -> int:
    def measure() -> Run:
        done.append(run := next(runs))
        save_mean(done)  # each time, in case a later run is interrupted
        checks.extend(checks_of(name if times == 1 else f"{name}.{run.folder.name}", run))
        return run

    with _noted_as_error(name, checks):
        times, runs = runs_of(options, Display())
        with contextlib.closing(runs):
            code = max(finish(measure) for _ in range(times))
    if accuracy := mean_accuracy(done):
        terminal.show(mean_document(accuracy))
        end_with(tr("The mean is in {place}", place=shown_path(done[0].folder.parent / REPEATS)))
    return code


@contextlib.contextmanager
def _noted_as_error(name: str, checks: list[TestCase]) -> Iterator[None]:
    try:
        yield
    except (BenchError, Interrupted) as error:
        checks.append(TestCase(name, "run", "error", str(error) or tr("Interrupted.")))
        raise
