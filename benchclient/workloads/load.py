"""From `--dataset` to a workload: finding the files, telling their type, and loading them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchclient.base.language import enumerated, tr
from benchclient.base.text import listing
from benchclient.errors import BadInput, BenchError
from benchclient.workloads.archives import is_archive, unpacked
from benchclient.workloads.exam import shards_of, split_of
from benchclient.workloads.exam_sets import EXAM_TYPES, sample_folder
from benchclient.workloads.fetch import SETS, dataset_folders
from benchclient.workloads.items import Workload
from benchclient.workloads.logs import LOG_TYPES, is_timed
from benchclient.workloads.options import Options, Selected, parse_rows, template_from_flag
from benchclient.workloads.own import OWN_TYPES
from benchclient.workloads.public_sets import PUBLIC_TYPES
from benchclient.workloads.qa import ANSWER
from benchclient.workloads.rows import FORMATS, Head, MissingExtra, format_of, read_head, suffix
from benchclient.workloads.session_traces import SESSION_TYPES
from benchclient.workloads.tables import Hints
from benchclient.workloads.traces import TRACE_TYPES

_DEPTH = 2  # reaches PARENT/CMMLU-master/data, whose split folders are then looked into
_MOST_FOLDERS = 500  # so that a home folder given by mistake fails soon

# A file belongs to the first type that recognises it, so the general types come last.
DATASET_TYPES = EXAM_TYPES | PUBLIC_TYPES | TRACE_TYPES | SESSION_TYPES | OWN_TYPES | LOG_TYPES


@dataclass(frozen=True)
class DatasetFiles:
    type: str
    files: list[Path]


def _type_of(head: Head) -> str | None:
    return next((name for name, kind in DATASET_TYPES.items() if kind.recognises(head)), None)


def _locate(path: Path, wanted: str | None, options: Options) -> DatasetFiles:
    if path.is_dir():
        return _in_folder(path, wanted, options.hints)
    if not path.is_file():
        if path.exists():
            raise BadInput(
                tr("--dataset: {path} is a pipe or a device. Save it to a file first.", path=path)
            )
        raise BadInput(
            tr(
                "--dataset: {path} does not exist. Expected a file, a folder or `sample`.",
                path=path,
            )
        )
    if wanted and not DATASET_TYPES[wanted].split:
        return DatasetFiles(wanted, [path])
    head = read_head(path, options.hints)
    own = "jsonl" if head.format == "json" else "table"
    if options.column and not wanted:
        return DatasetFiles(own, [path])
    detected = _type_of(head)
    if options.template:
        detected = None if detected == "log" else detected
    elif detected in (None, "jsonl") and is_timed(head):
        is_responses = options.generates and not detected and head.has("input")
        detected = "log" if options.on_times or is_responses else detected
    if wanted and detected and detected != wanted and DATASET_TYPES[detected].split:
        return _choose(path, [DatasetFiles(detected, [path])], wanted)
    if name := wanted or detected:
        return DatasetFiles(name, [path])
    if options.template and own == "table" and any(map(head.has, ANSWER)):
        return DatasetFiles("qa", [path])
    return DatasetFiles(own, [path])  # it takes the only column, or lists them


def _in_folder(folder: Path, wanted: str | None, hints: Hints) -> DatasetFiles:
    problems: list[object] = []
    if found := list(_search(folder, hints, problems)):
        return _choose(folder, _joined(found), wanted)
    for problem in problems:
        if isinstance(problem, MissingExtra):
            raise problem
    names = [entry.name + "/" * entry.is_dir() for entry in _entries(folder, [])]
    summary = tr(
        "{folder} holds no data set. Found: {names}.",
        folder=folder,
        names=listing(names) or tr("nothing"),
    )
    raise BadInput("\n".join([summary, *map(str, problems[:3]), _layouts()]))


def _joined(found: list[DatasetFiles]) -> list[DatasetFiles]:
    """A hub's repository has a folder for each subject or edition, yet is one data set."""
    groups: dict[object, list[DatasetFiles]] = {}
    for one in found:
        first, kind = one.files[0], DATASET_TYPES[one.type]
        is_hub = split_of(first) and (kind.split or kind.editions)
        groups.setdefault((one.type, first.parent.parent if is_hub else first), []).append(one)
    joined = []
    for group in groups.values():
        whole = [one for one in group if one.files[0].parent.name in ("all", "main")]
        if whole or not DATASET_TYPES[group[0].type].split:
            joined += whole or group
        else:
            files = [file for one in group for file in one.files]
            joined.append(DatasetFiles(group[0].type, files))
    return joined


def _choose(path: Path, found: list[DatasetFiles], wanted: str | None) -> DatasetFiles:
    fitting = [one for one in found if wanted in (None, one.type)]
    if wanted == "bailian-sessions":  # the same files, played in another way
        fitting = [DatasetFiles(wanted, one.files) for one in found if one.type == "bailian"]
    if not fitting and wanted == "mmlu":  # MindIE Benchmark has no type for CMMLU
        fitting = [one for one in found if one.type == "cmmlu"]
    if len(fitting) == 1:
        return fitting[0]
    sets = "".join(f"\n  {one.type:<11}{one.files[0].parent}" for one in (fitting or found)[:20])
    if not fitting:
        raise BadInput(
            tr(
                "--dataset-type {wanted} does not fit {path}, which holds:{sets}",
                wanted=wanted,
                path=path,
                sets=sets,
            )
        )
    if len({one.type for one in fitting}) > 1:
        raise BadInput(
            tr(
                "{path} holds several data sets. Pass one to --dataset, or its type to "
                "--dataset-type:{sets}",
                path=path,
                sets=sets,
            )
        )
    raise BadInput(
        tr("{path} holds several data sets. Pass one to --dataset:{sets}", path=path, sets=sets)
    )


def _search(top: Path, hints: Hints, problems: list[object]) -> Iterator[DatasetFiles]:
    queue = deque([(top, 0)])
    for _ in range(_MOST_FOLDERS):
        if not queue:
            return
        folder, depth = queue.popleft()
        entries = _entries(folder, problems)
        inner = [entry for entry in entries if entry.is_dir()]
        exams = [
            (split.name != DATASET_TYPES[one.type].split, one)
            for split in inner
            if split.name in ("test", "val")
            for one in _among(_entries(split, problems), hints, problems)
            if DATASET_TYPES[one.type].split
        ]
        if exams:
            # An exam's root: the other folders are its other splits, not more data sets.
            yield min(exams, key=lambda pair: pair[0])[1]
            continue
        yield from _among(entries, hints, problems)
        if depth < _DEPTH:
            others = (entry for entry in inner if entry.name not in ("dev", "auxiliary_train"))
            queue += ((entry, depth + 1) for entry in others)


def _among(entries: list[Path], hints: Hints, problems: list[object]) -> list[DatasetFiles]:
    files = [entry for entry in entries if suffix(entry) in FORMATS and entry.is_file()]
    groups: dict[str, list[Path]] = {}
    unreadable = []
    for file in files:
        try:
            head = read_head(file, hints)
        except BadInput as error:
            problems.append(error)
            unreadable.append(file)
            continue
        name = _type_of(head)
        if name is None:
            problems.append(
                tr("The first row of {file} has {names}.", file=file, names=listing(head.names))
            )
        elif (split := DATASET_TYPES[name].split) and split_of(file):
            # With the split missing, loading says so; the subject must not vanish.
            return [DatasetFiles(name, shards_of(file, split) or [file])]
        elif split:
            # Every file is a subject: a damaged one must fail, not vanish from the score.
            return [DatasetFiles(name, [other for other in files if suffix(other) == suffix(file)])]
        else:
            groups.setdefault(name, []).append(file)
    # Likewise a damaged test.jsonl must not leave train.jsonl to be read in its place.
    return [
        DatasetFiles(name, sorted(group + [f for f in unreadable if suffix(f) == suffix(group[0])]))
        for name, group in groups.items()
    ]


def _entries(folder: Path, problems: list[object]) -> list[Path]:
    try:
        entries = (e for e in folder.iterdir() if not e.name.startswith((".", "__", "~$")))
        return sorted(entry for entry in entries if entry.exists())
    except OSError as error:
        problems.append(tr("Cannot list {folder}: {reason}.", folder=folder, reason=error.strerror))
        return []


def _unread_sessions(files: list[Path]) -> Iterator[str]:
    """One that lacks a key is not told from other files, and must not vanish."""
    others = set(_entries(files[0].parent, [])).difference(files)
    if names := sorted(one.name for one in others if suffix(one) == suffix(files[0])):
        yield tr(
            "These files were not read, as they lack block_size or requests: {names}.",
            names=listing(names),
        )


def _layouts() -> str:
    lines = (
        f"\n  {name:<10} {kind.layout}" for name, kind in DATASET_TYPES.items() if name != "sample"
    )
    return tr("Expected one of these, or `--dataset sample`:") + "".join(lines)


def load(
    dataset: str,
    *,
    dataset_type: str | None = None,
    template: str | None = None,
    rows: str | None = None,
    **others: Any,
) -> Workload:
    """Reads and checks a whole data set. Raises BadInput, also for a flag that does not fit.

    `others` are those of `Options` that need no parsing.
    """
    if others.get("column") is not None and template is not None:
        raise BadInput(tr("--column and --template both say what the prompt is. Pass one of them."))
    notes: list[str] = []
    options = Options(
        template=None if template is None else template_from_flag(template, notes),
        rows=None if rows is None else parse_rows(rows),
        notes=notes,
        **others,
    )
    path, found = find(dataset, dataset_type, options)
    if dataset_type not in (None, found.type):
        notes.append(
            tr("{path} holds CMMLU, not MMLU: it was loaded with CMMLU's own prompt.", path=path)
        )
    if found.type == "weka" and path.is_dir():
        notes.extend(_unread_sessions(found.files))

    kind = DATASET_TYPES[found.type]
    for flag in ("subjects", "shots", "template", "column"):
        if getattr(options, flag) and flag not in kind.flags:
            takers = enumerated(
                name for name, other in DATASET_TYPES.items() if flag in other.flags
            )
            raise BadInput(
                tr(
                    "--{flag} cannot apply to {path}, of type {type}. Only: {takers}.",
                    flag=flag,
                    path=path,
                    type=found.type,
                    takers=takers,
                )
            )

    if options.sheet is not None and format_of(found.files[0]) != "xlsx":
        raise BadInput(tr("--sheet cannot apply: {file} is not a workbook.", file=found.files[0]))

    workload = kind.load(found.files, options)
    if not workload.items:
        raise BadInput(
            tr(
                "{source} holds no prompts. Expected {layout}.",
                source=workload.source,
                layout=kind.layout,
            )
        )
    if options.rows and "rows" not in kind.flags:
        options.rows.check(len(workload.items), workload.source, notes)
        places = [place for place in range(len(workload.items)) if place in options.rows]
        items = Selected(workload.items.__getitem__, places)
        workload = replace(workload, items=items, requests=None)
    if options.turns != "all" and "turns" not in kind.flags:
        notes.append(
            tr(
                "--turns {turns} has no effect on {type} data.",
                turns=options.turns,
                type=found.type,
            )
        )
    if options.scoring != "careful" and not (workload.grade and "scoring" in kind.flags):
        notes.append(
            tr(
                "--scoring {scoring} has no effect on this {type} data.",
                scoring=options.scoring,
                type=found.type,
            )
        )
    if options.prompt_style != "official" and "prompt_style" not in kind.flags:
        notes.append(
            tr(
                "--prompt-style {prompt_style} has no effect on {type} data.",
                prompt_style=options.prompt_style,
                type=found.type,
            )
        )
    return replace(workload, notes=tuple(notes), columns=options.columns or None)


def find(dataset: str, dataset_type: str | None, options: Options) -> tuple[Path, DatasetFiles]:
    """Where a data set is, and its type and files. Only the start of each is read."""
    if dataset_type is not None and dataset_type not in DATASET_TYPES:
        raise BadInput(
            tr(
                "--dataset-type is {dataset_type!r}; expected one of {names}.",
                dataset_type=dataset_type,
                names=enumerated(DATASET_TYPES),
            )
        )
    try:
        path = sample_folder() if dataset == "sample" else Path(dataset).expanduser()
        return path, _locate(path, dataset_type, options)
    except (OSError, RuntimeError) as error:  # RuntimeError: `~name` is no user's home
        raise BadInput(tr("Cannot look for the prompts: {error}", error=error)) from error


def resolve(dataset: str) -> str:
    """Anything that is neither a name nor an archive comes back as it is, for `load` to judge."""
    try:
        path = Path(dataset).expanduser()
        if not path.exists() and path.name == dataset and (found := _by_name(dataset)):
            path, dataset = found, str(found)
        if not (path.is_file() and is_archive(path)):
            return dataset
    except (OSError, RuntimeError) as error:  # RuntimeError: `~name` is no user's home
        raise BadInput(tr("Cannot look for the prompts: {error}", error=error)) from error
    try:
        folder = unpacked(path)
    except OSError as error:
        raise BenchError(
            tr(
                "Cannot unpack {path}: {error}. Set XDG_CACHE_HOME to a folder with room.",
                path=path,
                error=error,
            )
        ) from error
    # In a folder, only known layouts are found; a file can be any table, as with --template.
    files = [entry for entry in folder.rglob("*") if entry.is_file()]
    return str(files[0] if len(files) == 1 else folder)


def _by_name(name: str) -> Path | None:
    known = name.lower() if name.lower() in SETS else None
    places = [parent / one for parent in dataset_folders() for one in (name, known) if one]
    found = next((place for place in places if place.exists()), None)
    if known and not found:
        looked = tr(" or ").join(str(parent / known) for parent in dataset_folders())
        raise BadInput(
            tr(
                "--dataset: {name} is not here, nor at {looked}. Run `benchclient fetch {known}`, "
                "or pass the path of a copy: a folder, a zip or a tar archive.",
                name=name,
                looked=looked,
                known=known,
            )
        )
    return found
