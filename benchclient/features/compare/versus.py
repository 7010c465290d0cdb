"""`versus`: the same load on several servers in alternating rounds, and their comparison."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchclient.base.language import enumerated, tr
from benchclient.errors import BadInput, GateMissed, NotReady
from benchclient.features.compare.answers.asking import Asker, at_another_load, for_answers
from benchclient.features.compare.api import (
    Comparison,
    check_for_answers,
    check_thresholds,
    compare,
    numbered,
)
from benchclient.features.compare.spec import OPTIONS, PER_SERVER, ROUNDS
from benchclient.options import values as v
from benchclient.options.config import overlay
from benchclient.options.lang import in_asked_language
from benchclient.options.option import Use, build, flag, names_for, parse_value
from benchclient.options.spec import Spec
from benchclient.reports.document import Line
from benchclient.runner.abilities import check_protocol
from benchclient.runner.config import with_config
from benchclient.runner.display import Display
from benchclient.runner.plan import make_plan
from benchclient.runner.series import open_series
from benchclient.runner.server import await_server, describe_server
from benchclient.store.folder import claim_folder, slug

__all__ = ["OPTIONS", "measure_and_compare", "read_servers", "versus"]

Options = dict[str, Any]


@in_asked_language
def versus(
    *urls: str | Sequence[str],
    rounds: int | None = None,
    threshold: object = (),
    strict: bool = False,
    force: bool = False,
    answers: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Comparison:
    """Runs the same load on each server in alternating rounds, and judges each against the first.

    A keyword that is per server, such as `model`, takes one value for all or a list with one for
    each. Progress goes to stderr unless `quiet`; nothing goes to stdout. Raises as `run` does.
    """
    addresses = [url for one in (*urls, options.pop("url", None) or ()) for url in v.several(one)]
    if rounds is not None:
        options["repeat"] = rounds
    specs, rounds = read_servers(addresses, options, answers=answers)
    return measure_and_compare(specs, rounds, Display(quiet), threshold, strict, force, answers)


def read_servers(
    urls: Sequence[str],
    given: Mapping[str, Any],
    complete: Callable[[Options], Options] = dict,
    answers: bool = False,
) -> tuple[list[Spec], int]:
    """Each server's spec, and the number of rounds. `complete` may ask for what one lacks."""
    given = {name: value for name, value in given.items() if value is not None}
    each = {name: list(v.several(given.pop(name))) for name in PER_SERVER if name in given}
    shared = with_config(given)
    rounds = parse_value("rounds", v.whole(1), shared.pop("repeat", 1 if answers else ROUNDS))
    flags = {name: value for name, value in given.items() if name in shared}
    servers = _servers(urls, shared.pop("servers", []), shared)
    for name, typed in each.items():
        if len(typed) not in (1, len(servers)):
            raise BadInput(
                tr(
                    "Give {flag} once, or once for each of the {count} servers.",
                    flag=flag(name),
                    count=len(servers),
                )
            )
    specs = []
    for number, server in enumerate(servers):
        own = {name: typed[number % len(typed)] for name, typed in each.items()}
        own = {name: None if value == "" else value for name, value in own.items()}
        spec = build(Spec, complete(overlay(shared | server, flags | own)))
        keyless = "api_key" in own and own["api_key"] is None  # not even the environment's
        specs.append(replace(spec, api_key=None) if keyless else spec)
    return specs, rounds


def _servers(urls: Sequence[str], tables: list[Options], shared: Options) -> list[Options]:
    if any(one.get("serve") for one in (shared, *tables)):
        raise BadInput(
            tr(
                "versus takes running servers, since two local engines would share the hardware. "
                "Make `benchclient run --serve ENGINE --repeat 3` for each, then `compare` them."
            )
        )
    if urls and tables:
        raise BadInput(
            tr("Give the servers as addresses or as [[servers]] in --config, not as both.")
        )
    servers = tables or [{"url": url} for url in urls]
    if len(servers) < 2:
        raise BadInput(tr("Give two or more servers: benchclient versus URL URL"))
    return servers


def measure_and_compare(
    specs: Sequence[Spec],
    rounds: int,
    display: Display,
    threshold: object,
    strict: bool,
    force: bool,
    answers: bool,
) -> Comparison:
    check_thresholds(threshold, specs[0].kind)
    _check_alike(specs)
    if answers:
        check_for_answers(threshold, force)
        specs = for_answers(specs)
    names = numbered([one.label or "+".join(url.authority for url in one.url) for one in specs])
    folder, sides, missed = _run_rounds(specs, names, rounds, display, answers)
    result = compare(
        *sides, threshold=threshold, strict=strict, force=force, names=names, answers=answers
    )
    result = _with_missed(replace(result, folder=folder.absolute()), missed)
    result.save(folder)
    return result


def _with_missed(result: Comparison, missed: Sequence[str]) -> Comparison:
    """A round that missed its own gate fails the command, so the page must not open in green."""
    if not missed:
        return result
    verdict = list(result._document.verdict)
    lines = [Line(tr("Failed: {reason}", reason=reason), "bad") for reason in missed]
    if result.exit_code:
        verdict += lines
    else:
        opening = Line(tr("Failed: not every round met its own limits."), "bad")
        verdict = [opening, *lines, replace(verdict[0], tone="plain"), *verdict[1:]]
    return replace(
        result,
        exit_code=max(result.exit_code, GateMissed.exit_code),
        _document=replace(result._document, verdict=verdict),
        _missed=missed,
    )


def _check_alike(specs: Sequence[Spec]) -> None:
    for name in names_for(Spec, Use.SAME_FOR_SERVERS):
        if any(getattr(spec, name) != getattr(specs[0], name) for spec in specs):
            raise BadInput(tr("'{name}' must be the same for every server.", name=name))
    if len(kinds := {spec.kind for spec in specs}) > 1:
        first, *others = sorted(kinds)
        raise BadInput(
            tr(
                "Every server must get the same kind of request, but these are {one} and {other}.",
                one=first,
                other=enumerated(others),
            )
        )


def _run_rounds(
    specs: Sequence[Spec], names: Sequence[str], rounds: int, display: Display, answers: bool
) -> tuple[Path, list[Path], list[str]]:
    """Returns the folder of the whole, that of each server's runs, and the gates they missed."""
    folder = claim_folder(specs[0].out, "versus")
    with open_series(make_plan(specs[0]), display, rounds, folder) as series:
        # Every server first, or a mistake in the last would be found after a round on the others.
        for spec in specs:
            check_protocol(series.plan(spec))
        for spec in specs:
            for probes in await_server(spec, display):
                describe_server(*probes, spec.model)
        sides = [series.folder / f"{number}-{slug(name)}" for number, name in enumerate(names, 1)]
        missed: list[str] = []
        measure = Asker(series, display).run if answers else series.run
        turns = list(zip(specs, names, sides, strict=True))
        for number in range(1, rounds + 1):
            runs = []
            try:
                for spec, name, side in turns:
                    turn = {"number": number, "rounds": rounds, "name": name, "side": side}
                    display.note(tr("Round {number} of {rounds}: {name}, into {side}", **turn))
                    runs.append(run := measure(side / f"run-{number}", spec))
                    missed += (
                        tr("{name}, round {number}: {reason}", **turn, reason=reason)
                        for reason in run._summary.missed
                    )
            except (KeyboardInterrupt, NotReady):
                if number > 1:
                    _set_aside(number, sides, series.folder / "unfinished", display)
                raise
            if not answers:  # whose every round repeats the same prompts
                series.advance(runs)
            turns.reverse()  # a steady drift then favours no one
        if answers:
            display.note(tr("The reference again, to learn its own noise: {name}", name=names[0]))
            measure(sides[0] / f"run-{rounds + 1}", at_another_load(series.plan(specs[0])))
    return series.folder, sides, missed


def _set_aside(number: int, sides: Sequence[Path], aside: Path, display: Display) -> None:
    """Among the finished rounds, a part of this one would make `compare` refuse them all."""
    for side in sides:
        if (run := side / f"run-{number}").exists():
            aside.mkdir(exist_ok=True)
            moved = run.rename(aside / side.name)
            display.note(
                tr("Round {number} did not finish: moved to {folder}", number=number, folder=moved)
            )
    command = shlex.join(["benchclient", "compare", *map(str, sides)])
    display.note(tr("To compare the rounds that finished: {command}", command=command))
