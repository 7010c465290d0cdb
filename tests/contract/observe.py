"""What benchclient offers, seen as a user sees it: no internal module is imported.

Each observer takes an empty folder and yields (subject, fact) pairs. A fact must not depend on
timing, so whatever is derived from measurements is derived from the stored folders.
"""

import csv
import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import pandas
import write_topics
from processes import interrupt, simulator
from support import ROOT, ScriptedServer, cli

import benchclient

FORMATS = ROOT / "tests" / "formats"
STORED = FORMATS / "0.1.0"
TOPICS = FORMATS / "0.2.0"  # the first with a run for each topic
MINDIE = "--DatasetPath data"
CHOICES = [
    *(f"run --{name}" for name in ("protocol", "dataset-type", "arrival", "turns", "cache")),
    *(f"run --{name}" for name in ("prompt-style", "scoring", "lang")),
    *(f"simulate --{name}" for name in ("style", "guided", "delimiter")),
    *(f"{MINDIE} --{name}" for name in ("DatasetType", "TestType", "TaskKind", "Distribution")),
    *(f"simulate --{name}" for name in ("tool-calls", "cut-from", "garble", "leak")),
    *("sweep --search", "report --format", "fetch", "fetch --source", "completion"),
]
# Records hold these only when the client was late, or a reused connection had closed.
BY_CHANCE = {"merged_events", "slot_wait_ms", "retried", "event_tokens"}
# Keys that are data: a number, an address, or an item as MindIE Benchmark names it.
DATA_KEY = r"^\d+$|://|_\d+$"


def _caller(folder, stored=STORED):
    """Copies the stored folders into `folder`, and returns what runs a command line there."""
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    return lambda line, **env: cli(*shlex.split(line), cwd=folder, env=env)


def commands(folder):
    call = _caller(folder)
    names = re.findall(r"^  (\w+)  ", call("--help").out.partition("\nCommands:")[2], re.M)
    yield from (("commands", name) for name in names)
    for command in ("", *names, MINDIE):
        text = call(f"{command} --help").out
        title = "MindIE Benchmark" if command == MINDIE else command or "benchclient"
        flags = dict(_flags_in(text))
        for flag, facts in flags.items():
            yield from ((f"{title} {flag}", fact) for fact in facts)
        for name in re.findall(r"\b(?:BENCHCLIENT|HF|MODELSCOPE|HTTPS)_[A-Z_]+", text):
            yield f"{title} variables", name
        if command in names:
            yield from _accepted(call, command, flags)
        if "--config" in flags:
            yield from ((f"{title} config", key) for key in _config_keys(folder, command, flags))
    for words in CHOICES:
        subject = words.replace(MINDIE, "MindIE Benchmark")
        yield from ((f"{subject} choices", word) for word in _completions(call, f"{words} "))
    yield from (("MindIE Benchmark flags", flag) for flag in _completions(call, f"{MINDIE} --"))


def _flags_in(help):
    row = r"^  (-[\w-]+(?:, -[\w-]+)*)( \S)?(.*(?:\n {6,}.*)*)"
    for spellings, value, words in re.findall(row, help, re.M):
        notes = re.search(r"\[([^\[\]]*)\]$", " ".join(words.split()))
        facts = ["takes a value" if value else "switch", *(notes[1].split("; ") if notes else ())]
        facts = [fact for fact in facts if fact != "required"]  # it may become optional
        yield from ((spelling, facts) for spelling in spellings.split(", "))


def _accepted(call, command, flags):
    """The parser must agree with the help. It refuses a word too many or an unknown flag first."""
    words = []
    for flag, facts in flags.items():
        times = 2 if {"repeatable", "per server"} & set(facts) else 1
        words += [f"{flag} x" if "takes a value" in facts else flag] * times
    if "--no-such-flag" in call(f"{command} {' '.join(words)} --no-such-flag").err:
        yield "accepts the flags of its help", command


def _config_keys(folder, command, flags):
    """The first unknown key is refused by name: drop each, until it is the one put last."""
    keys = {
        flag[2:].replace("-", "_"): "switch" in facts or "1"
        for flag, facts in flags.items()
        if flag.startswith("--") and flag not in ("--config", "--case")  # `case` names tables
    }
    if command == "sweep":  # it checks its own keys first, and these do not all go together
        keys |= dict.fromkeys(keys.keys() & {"lengths", "search", "rate", "max_load"})
    needed = {"versus": ["http://127.0.0.1:9"] * 2, "sweep": ["--concurrency", "1,2"]}
    while True:
        (folder / "keys.json").write_text(json.dumps(keys | {"zzz": 1}))
        error = cli(command, *needed.get(command, ()), "--config", "keys.json", cwd=folder).err
        refused = re.search(r"'(\w+)'", error)
        assert refused and refused[1] in (*keys, "zzz"), error
        if refused[1] == "zzz":
            return keys
        del keys[refused[1]]


def _completions(call, words):
    line, place = f"benchclient {words}", str(len(words.split(" ")))
    done = call("", _BENCHCLIENT_COMPLETE="bash_complete", COMP_WORDS=line, COMP_CWORD=place)
    return re.findall(r"^plain,(.+)", done.out, re.M)


def exit_codes(folder):
    call = _caller(folder)
    (folder / "runs" / "chinese" / "requests.csv").mkdir()
    failing = ScriptedServer(lambda post: post.answer(400, {"error": "refused"}))
    hanging = ScriptedServer(lambda post: post.hang())
    with simulator() as server, simulator("--ready-after", "1h") as loading:
        data = "--dataset data/text.jsonl --warmup 0"
        good = f"--url {server['url']} {data}"
        cases = {
            "no command": "",
            "unknown command": "rnu",
            "unknown flag": "run --no-such-flag",
            "run, wrong value": f"run {good} --concurrency 0",
            "run, no such data set": f"run --url {server['url']} --dataset nowhere",
            "run, SLO met": f"run {good} --slo e2e_p50<1h",
            "run, SLO missed": f"run {good} --slo e2e_p50<1ms",
            "run, requests failed": f"run --url {failing.url} {data}",
            "run, never ready": f"run --url {loading['url']} {data} --ready-timeout 0.1",
            "sweep, no load met the SLO": f"sweep {good} --rate 99 --requests 2 --slo e2e_p50<1ms",
            "generate, rows undone": f"generate --url {failing.url} --input data/lines.txt "
            "--output undone.jsonl",
            "report, of a run that missed its SLO": "report runs/exam",
            "report, no such run": "report nowhere",
            "report, cannot write": "report runs/chinese",
            "compare, improved": "compare nights/3 nights/1 --force",
            "compare, regressed": "compare nights/1 nights/3 --force",
            "compare, unlike runs": "compare runs/exam runs/chats",
            "trend, with a shift": "trend nights",
            "MindIE Benchmark, flags missing": MINDIE,
        }
        for name, line in cases.items():
            yield name, f"exits {call(line).code}"
    arguments = ["run", "--url", hanging.url, *data.split()]
    yield "run, Ctrl-C", f"exits {interrupt(arguments, folder, when=lambda: hanging.posts)}"
    failing.stop()
    hanging.stop()


def derived_files(folder):
    call = _caller(folder)
    for name in ("exam", "chats", "chinese", "generate"):
        (folder / "runs" / name / "summary.json").unlink()
        call(f"report runs/{name}")
    (folder / "sweep" / "acceptance.csv").unlink()
    call("report sweep")
    call("report runs/exam --format mindie")
    call("report runs/exam --format aisbench")
    for name, line in json.loads((folder / "commands.json").read_bytes())["judged"].items():
        call(f"{line} --json out/{name}/{'trend' if name == 'trend' else 'comparison'}.json")
    for path in [*folder.glob("runs/**/*.*"), *folder.glob("sweep/*.*"), *folder.glob("out/*/*")]:
        if path.name == "summary.json" or not (STORED / path.relative_to(folder)).exists():
            yield from _contents(path)
    yield from _contents(folder / "sweep" / "acceptance.csv")
    for line in ("prompts --dataset sample", "prompts --dataset data/chats.jsonl"):
        yield from _keys("prompts", json.loads(call(line).out.splitlines()[0]))
    for name in ("text", "chats"):
        printed = call(f"generate --input data/{name}.jsonl --dry-run").out
        yield from _keys("generate --dry-run", json.loads(printed.splitlines()[0]))


def written_files(folder):
    call = _caller(folder)
    with (
        simulator("--management-port", 0, "--style", "mindie", "--guided", "ignored") as server,
        simulator("--fault", "truncated=50%", "--api-key", "a-secret") as failing,
    ):
        yield from _keys("simulate", server)
        url, usual = server["url"], "--warmup 0 --concurrency 1"
        (folder / "cases.toml").write_text(
            f'url = "{url}"\nwarmup = 0\n'
            '[cases.chats]\ndataset = "data/chats.jsonl"\nrate = 99\n'
            '[cases.synthetic]\ninput_tokens = 20\nrequests = 2\nchoice = ["A", "B"]\n'
        )
        (folder / "servers.toml").write_text(f'[[servers]]\nurl = "{url}"\n' * 2)
        lines = {
            "run": f"run --url {failing['url']} --dataset sample --requests 12 {usual} "
            f"--metrics-url {failing['url']}/metrics --slo e2e_p50<1h --label a --meta a=b",
            "cases": "run --config cases.toml",
            "sweep": f"sweep --url {url} --lengths 20:2 --concurrency 1 --requests 2 --warmup 0 "
            "--slo e2e_p50<1h",
            "versus": f"versus --config servers.toml --rounds 1 --dataset data/text.jsonl {usual}",
            "generate": f"generate --url {url} --input_file data/text.jsonl --batch_size 2 "
            "--output_file out/generate.jsonl --temp 0.5 --top_p 0.9 --top_k 3 --seed 1",
        }
        for name, line in lines.items():
            call(f"{line} --out out/{name}", BENCHCLIENT_API_KEY="a-secret")
        call(
            f"--DatasetPath data/ids.csv --DatasetType gsm8k --ModelName m --ModelPath data "
            f"--Http {url} --Tokenizer False --Warm 0 --SavePath out/mindie --ready-timeout 60"
        )
    for path in filter(Path.is_file, folder.glob("out/**/*")):
        name = re.sub(r"\d{8}[^/.]*|127[^/]*", "*", str(path.relative_to(folder / "out")))
        yield "files", name
        if not re.fullmatch(r"summary\.json|comparison\.json|.*\.csv", path.name):
            yield from _contents(path)


def topics(folder):
    """What is derived from the stored runs of each topic, and the commands about them."""
    call = _caller(folder, TOPICS)
    for run in sorted(folder.glob("runs/*")):
        (run / "summary.json").unlink()
        yield f"report runs/{run.name}", f"exits {call(f'report {run}').code}"
        yield from _keys("summary.json", _read(run / "summary.json"))
        yield from _contents(run / "requests.csv")
        yield from ((f"runs/{run.name} frame", column) for column in benchclient.load(run).frame)
    yield from _keys("sweep.json", benchclient.load(folder / "search").summary)
    (folder / "search" / "acceptance.csv").unlink()
    lines = [
        *(f"report {name}" for name in ("search", "repeats", "cases")),
        "report runs/agent --format perfetto",
        "compare runs/embeddings runs/rerank",
        "compare runs/mix runs/mix --force --json out/mix/comparison.json",
        "compare runs/embeddings runs/embeddings --answers --json out/vectors/answers.json",
        "compare runs/logprobs runs/garbled --answers --json out/texts/answers.json",
        "compare repeats/run-1 repeats/run-1 --answers --json out/exam/answers.json "
        "--xlsx out/exam/accuracy.xlsx",
        "vllm bench serve --model m --dataset-name random --num-prompts 4",
        "evalscope perf --url http://127.0.0.1:9/v1/chat/completions --model m --dataset random",
    ]
    for line in lines:
        yield line, f"exits {call(line).code}"
    derived = ["search/acceptance.csv", "runs/agent/perfetto.json", "out/*/*"]
    for path in [path for pattern in derived for path in folder.glob(pattern)]:
        yield from _contents(path)
    for flags in (
        "--dataset data/rerank.jsonl --protocol rerank",
        "--dataset data/text.jsonl --protocol openai-embeddings --batch 2",
        "--dataset data/tools.jsonl",
        "--dataset needle-zh --input-tokens 256 --requests 1",
    ):
        printed = call(f"prompts {flags}").out
        yield from _keys(f"prompts {flags}", json.loads(printed.splitlines()[0]))


def written_topics(folder):
    """The files that a run of each topic writes."""
    call = _caller(folder, TOPICS)
    with simulator("--itl-ms", 100) as server:  # slow, so that --cancel comes before the end
        url = server["url"]
        for name, flags in write_topics.RUNS.items():
            call(f"run {flags.format(url=url)} --warmup 0 --out out/{name}")
        call(f"run --url {url} --dataset sample --requests 2 --warmup 0 --repeat 2 --out out/twice")
    for name in write_topics.RUNS:
        for path in (folder / "out" / name).iterdir():
            yield f"{name} files", path.name
            if path.name in ("run.json", "records.jsonl", "columns.jsonl"):
                yield from _contents(path)
    yield from _keys("repeats.json", _read(folder / "out" / "twice" / "repeats.json"))


def _read(path):
    return json.loads(path.read_bytes())


def _contents(path):
    name = re.sub(r"\d{8,}", "TIME", path.name)
    yield "file names", name
    if path.suffix == ".json":
        yield from _keys(name, json.loads(path.read_bytes()))
    elif path.suffix in (".jsonl", ".journal"):
        for line in path.read_bytes().splitlines():
            yield from _keys(name, json.loads(line))
    elif path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from ((name, column) for column in next(csv.reader(file)))


def _keys(subject, value):
    """Each key with its value's type, and each warning's code."""
    if isinstance(value, list):
        for one in value:
            yield from _keys(f"{subject}[]", one)
    elif isinstance(value, dict):
        for key, one in value.items():
            key = "*" if re.search(DATA_KEY, key) else key
            if key in BY_CHANCE and subject == "records.jsonl":
                continue
            yield subject, key if one is None else f"{key}: {_type_of(one)}"
            if key == "code":
                yield f"{subject} code", one
            yield from _keys(f"{subject} {key}", one)


def _type_of(value):
    kinds = {bool: "boolean", int | float: "number", str: "string", list: "array", dict: "object"}
    kinds |= {Path: "path", pandas.DataFrame: "frame", benchclient.Run: "Run"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "other")


def python(folder):
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    yield "benchclient", f"__version__: {_type_of(benchclient.__version__)}"
    for name in benchclient.__all__:
        yield "benchclient", name
        value = getattr(benchclient, name)
        if not isinstance(value, type):
            yield from _signature(name, value)
        elif issubclass(value, BaseException):
            yield from _exception(name, value)
    text = folder / "data" / "text.jsonl"
    with simulator() as server:
        usual = {"url": server["url"], "quiet": True}
        load = {"dataset": text, "requests": 2, "warmup": 0}
        results = {
            "Run": benchclient.load(folder / "runs" / "exam"),
            "Comparison": benchclient.compare(folder / "nights" / "1", folder / "nights" / "3"),
            "Trend": benchclient.trend(folder / "nights"),
            "Sweep": benchclient.sweep(concurrency=[1], out=folder / "a", **load, **usual),
            "Generated": benchclient.generate(
                input=text, output=folder / "b.jsonl", out=folder / "b", **usual
            ),
        }
    for name, result in results.items():
        if isinstance(result, getattr(benchclient, name)):
            yield from _attributes(name, result)


def _signature(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    for place, one in enumerate(parameters):
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            yield f"{name}()", one.name + ("" if one.default is one.empty else f"={one.default!r}")
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.POSITIONAL_ONLY):
            yield f"{name}()", f"{one.name} in place {place}"
        if one.kind is one.VAR_POSITIONAL:
            yield f"{name}()", f"any number from place {place}"
    # One fact, since a further required parameter would break every call.
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in variable]
    yield f"{name}()", f"requires {', '.join(sorted(needed)) or 'nothing'}"


def _exception(name, kind):
    yield from _signature(name, kind)
    yield name, f"exit_code={kind.exit_code}"
    public = [getattr(benchclient, other) for other in benchclient.__all__]
    for base in (Exception, KeyboardInterrupt, *public):
        if isinstance(base, type) and issubclass(base, BaseException) and base is not kind:
            yield name, f"{'is' if issubclass(kind, base) else 'is not'} {base.__name__}"
    yield from ((name, key) for key in dir(kind(None)) if key == "run")


def _attributes(name, result):
    for key in dir(result):
        if key.startswith("_") and key != "_repr_html_":
            continue
        value = getattr(result, key)
        yield name, f"{key}: {'method' if callable(value) else _type_of(value)}"
        if callable(value):
            yield from _signature(f"{name}.{key}", value)
        elif isinstance(value, dict | pandas.DataFrame):
            yield from ((f"{name}.{key}", column) for column in value)


SLOW = (topics, written_topics)
OBSERVERS = {
    one.__name__: one for one in (commands, exit_codes, derived_files, written_files, python, *SLOW)
}
