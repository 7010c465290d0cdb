"""From a run's options to its workload, refusing those that its data set has no use for."""

import contextlib
import json
import random
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from benchclient.base.files import read_text
from benchclient.base.language import tr
from benchclient.errors import BadInput
from benchclient.options.distributions import (
    LONGEST,
    Distribution,
    listed_lengths,
    parse_lengths,
    parse_times,
    parse_turns,
)
from benchclient.options.option import Use, defaults, flag, names_for
from benchclient.options.spec import DEFAULT_MAX_TOKENS, Spec
from benchclient.options.values import UNLESS_ON_DISK, may_be_data
from benchclient.workloads.corpus import Corpus
from benchclient.workloads.corpus_files import read_corpus
from benchclient.workloads.fetch import dataset_folders
from benchclient.workloads.items import Log, Workload
from benchclient.workloads.load import DATASET_TYPES, find, load, resolve
from benchclient.workloads.log_routes import MESSAGES, RESPONSES
from benchclient.workloads.needle import SHORTEST, WORDINGS, Haystack, bands_of, needles
from benchclient.workloads.options import Options
from benchclient.workloads.rows import format_of
from benchclient.workloads.sessions import Agent, synthetic_agents
from benchclient.workloads.synthetic import Filler, SyntheticItems, Tokenizer, synthetic
from benchclient.workloads.traces import TRACE_TYPES

_SYNTHETIC_TOKENS, _SYNTHETIC_INPUT = 1024, 128  # many encoders take 256 or 512 at most
_AGENT_STEPS, _TOOL_TOKENS = 10, 512
_NEEDLE_TOKENS = (1024, 4096, 16384)
_NOT_FOR_NEEDLES = (
    "prefix_tokens",
    "prefix_groups",
    "prompt_style",
    "scoring",
    "images",
    "image_size",
    "text",
)


def filler_for(spec: Spec, tokenizer: Tokenizer | None) -> Filler:
    if wording := WORDINGS.get(_name_of(spec)):
        return Haystack(wording, tokenizer)
    if not spec.text:
        return Filler(tokenizer)
    # Beside a trace, these are the trace's.
    column, sheet = (None, None) if _path_of(spec) else (spec.column, spec.sheet)
    notes: list[str] = []
    return Corpus(read_corpus(spec.text, column, sheet, notes), tokenizer, notes)


def load_workload(spec: Spec, filler: Filler) -> Workload:
    if isinstance(filler, Haystack):
        return _needles(spec, filler)
    path = _path_of(spec)
    if spec.text and not path:  # the text has taken them
        spec = replace(spec, column=None, sheet=None)
    with _naming_hidden_keyword(path):
        workload = _from_files(spec, path, filler) if path else _synthetic(spec, filler)
    if not isinstance(filler, Corpus):
        return workload
    if type(workload.items) is not SyntheticItems:  # an agent's calls are worded by its worker
        refuse(spec, ("text",), tr("--dataset synthetic and traces of single requests"))
    return replace(workload, notes=(*workload.notes, *filler.notes))


@contextlib.contextmanager
def _naming_hidden_keyword(path: str | None) -> Iterator[None]:
    """A folder of code called `agent` would otherwise get a puzzling error."""
    try:
        yield
    except BadInput as error:
        if not path or (name := Path(path).name) not in UNLESS_ON_DISK:
            raise
        raise BadInput(
            tr(
                "{error}\n--dataset {name} means {path} here. For the built-in data set, rename "
                "that, or run in another folder.",
                error=error,
                name=name,
                path=path,
            )
        ) from None


def unfit_options(spec: Spec) -> set[str]:
    """The options that the spec's data set has no use for, and `make_plan` would refuse."""
    if _name_of(spec) in WORDINGS:
        return {*names_for(Spec, Use.FOR_FILES | Use.FOR_SOME_FILES), *_NOT_FOR_NEEDLES}
    path = _path_of(spec)
    if not path:
        chats = {"turns", "think_time"} if spec.chat_turns else set()
        if _name_of(spec) == "agent":
            chats |= {"think_time", "time_scale", "max_pause", "max_context"}
        of_text = {"column", "sheet"} if spec.text else set()
        return set(names_for(Spec, Use.FOR_FILES | Use.FOR_SOME_FILES)) - chats - of_text
    unfit = {*names_for(Spec, Use.FOR_SYNTHETIC), *(["turns"] if spec.chat_turns else [])}
    options = Options(column=spec.column, sheet=spec.sheet)
    try:
        _, found = find(path, spec.dataset_type, options)
    except BadInput:
        _, found = find(path, None, options)
        unfit.add("dataset_type")
    if format_of(found.files[0]) != "xlsx":
        unfit.add("sheet")
    if found.type not in TRACE_TYPES:
        unfit.add("text")
    return unfit | set(names_for(Spec, Use.FOR_SOME_FILES)).difference(
        DATASET_TYPES[found.type].flags
    )


def _name_of(spec: Spec) -> str:
    """Empty for a data set that is kept under a keyword's name, beside the fetched ones."""
    name = spec.dataset or "synthetic"
    kept = (folder / name for folder in dataset_folders())
    return "" if name.lower() in UNLESS_ON_DISK and any(map(may_be_data, kept)) else name.lower()


def _path_of(spec: Spec) -> str | None:
    """None for synthetic prompts. A file called `Sample` is no keyword: the spec gives its path."""
    if not spec.dataset or _name_of(spec) in ("synthetic", "agent"):
        return None
    return "sample" if _name_of(spec) == "sample" else resolve(spec.dataset)


def refuse(spec: Spec, names: tuple[str, ...], where: str) -> None:
    for name in names:
        if getattr(spec, name) != defaults(Spec)[name]:
            raise BadInput(tr("{flag} applies only to {where}.", flag=flag(name), where=where))


def _needles(spec: Spec, haystack: Haystack) -> Workload:
    name = _name_of(spec)
    if not spec.generates:
        raise BadInput(
            tr(
                "--dataset {name} needs a reply in words, which {protocol} does not give.",
                name=name,
                protocol=spec.wire,
            )
        )
    for option in (*names_for(Spec, Use.FOR_FILES), *_NOT_FOR_NEEDLES):
        if getattr(spec, option) != defaults(Spec)[option]:
            raise BadInput(
                tr("{flag} cannot apply to --dataset {name}.", flag=flag(option), name=name)
            )
    asked = spec.input_tokens
    listed = listed_lengths(asked) if asked else _NEEDLE_TOKENS
    lengths = parse_lengths(listed[0] if listed else asked)
    if lengths.mean < SHORTEST:
        raise BadInput(
            tr(
                "--dataset {name} needs --input-tokens of {least} or more, such as 4096,32768.",
                name=name,
                least=SHORTEST,
            )
        )
    return needles(name, [[one] for one in listed] or bands_of(lengths), haystack, spec.seed)


def _synthetic(spec: Spec, filler: Filler) -> Workload:
    if len(listed_lengths(spec.input_tokens or 1)) > 1:
        raise BadInput(
            tr(
                "A list of --input-tokens is for --dataset needle. Give one length, without "
                "commas, or use `sweep --lengths`."
            )
        )
    turns = spec.chat_turns
    unchosen = replace(spec, turns="all") if turns else spec
    refuse(unchosen, names_for(Spec, Use.FOR_FILES), tr("a data set on disk"))
    lengths = parse_lengths(
        spec.input_tokens or (_SYNTHETIC_TOKENS if spec.generates else _SYNTHETIC_INPUT)
    )
    rng = random.Random(0)
    if spec.prefix_tokens >= statistics.median(lengths.draw(rng) for _ in range(99)):
        raise BadInput(tr("--prefix-tokens is part of --input-tokens, so it must be smaller."))
    if _name_of(spec) == "agent":
        return synthetic_agents(_agent(spec, lengths), filler, spec.seed)
    if turns and turns.mean * lengths.mean > LONGEST:
        raise BadInput(
            tr(
                "A chat would pass {longest:,} tokens. Lower --turns or --input-tokens.",
                longest=LONGEST,
            )
        )
    return synthetic(lengths, turns, spec.prefix_tokens, spec.prefix_groups, filler, spec.seed)


def _agent(spec: Spec, first_prompt: Distribution) -> Agent:
    agent = Agent(
        system_tokens=spec.prefix_tokens,
        groups=spec.prefix_groups,
        first_prompt=first_prompt,
        steps=spec.chat_turns or parse_turns(_AGENT_STEPS),
        reply=parse_lengths(spec.output_tokens or spec.max_tokens or DEFAULT_MAX_TOKENS),
        longest_reply=spec.max_tokens,
        tool_result=parse_lengths(spec.tool_tokens or _TOOL_TOKENS),
        tool_delay=parse_times(spec.think_time),
    )
    if agent.steps.mean * (agent.reply.mean + agent.tool_result.mean) > LONGEST:
        raise BadInput(
            tr(
                "A session would pass {longest:,} tokens. Lower --turns or --tool-tokens.",
                longest=LONGEST,
            )
        )
    return agent


def _from_files(spec: Spec, path: str, filler: Filler) -> Workload:
    refuse(spec, names_for(Spec, Use.FOR_SYNTHETIC), tr("--dataset synthetic"))
    if spec.chat_turns:
        raise BadInput(
            tr("A number of --turns is for --dataset synthetic. Give all, first or last.")
        )
    workload = load(
        path,
        prompt_style=cast(Any, spec.prompt_style),
        scoring=cast(Any, "careful" if spec.scoring == "none" else spec.scoring),
        generates=spec.generates,
        on_times=spec.time_scale != 1,
        filler=filler,
        seed=spec.seed,
        **{name: getattr(spec, name) for name in names_for(Spec, Use.FOR_FILES)},
    )
    if workload.log:
        _check_log(spec, workload.log)
    if spec.no_text and workload.columns:  # they may be as private as the replies
        note = tr("With --no-text, the rows' own columns are not kept for `frame` either.")
        workload = replace(workload, columns=None, notes=(*workload.notes, note))
    return replace(workload, grade=None) if spec.scoring == "none" else workload


def _check_log(spec: Spec, log: Log) -> None:
    if not spec.generates:  # at once, or its rows would be made into batches
        raise BadInput(log.misfits[spec.wire])
    refuse(spec, ("images",), tr("prompts that are not from a log"))
    if spec.wire in (RESPONSES, MESSAGES) and spec.cache not in (None, "natural"):
        # Their prompts open with `instructions` or `system`, which would stay as they are.
        refuse(spec, ("cache",), tr("logs of the chat and completions routes"))


def read_adapters(path: Path, prompts: int) -> dict[int, str]:
    adapters = {}
    for number, line in enumerate(read_text(path, []).split("\n"), start=1):
        try:
            for index, name in json.loads(line.strip() or "{}").items():
                if not isinstance(name, str) or int(index) not in range(prompts):
                    raise ValueError
                adapters[int(index)] = name
        except (ValueError, AttributeError):
            raise BadInput(
                tr(
                    "{path}, line {number}: found {line!r}; expected a prompt's index below "
                    '{prompts:,} and its adapter, such as {{"0": "name"}}.',
                    path=path,
                    number=number,
                    line=line[:60],
                    prompts=prompts,
                )
            ) from None
    return adapters
