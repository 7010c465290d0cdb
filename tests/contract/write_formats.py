"""Has a release write the folders that tests/store/test_formats.py opens. See freeze.py."""

import json
import shlex
import shutil
from pathlib import Path

import openpyxl
import write_topics
from processes import interrupt, simulator
from support import ScriptedServer, cli

import benchclient

SWEEP = "sweep --dataset data/text.jsonl --concurrency 1,2,4 --requests 4 --warmup 0"
GENERATE = {
    "text": "--input data/lines.txt --output generate/text.jsonl --longwriter --max-tokens 9",
    "jsonl": "--input data/text.jsonl --output generate/jsonl.jsonl --temperature 0.5 --top-k 3",
    "chats": "--input data/chats.jsonl --output generate/chats.jsonl --extra-body '{\"n\": 1}'",
    "csv": "--input data/survey.csv --output generate/csv.csv --system 简短 "
    "--template '感受={id} {prompt}' --template 'advice={prompt}?'",
    "xlsx": "--input data/survey.xlsx --output generate/xlsx.xlsx --sampling-seed 7",
}
# Comparisons pair the requests of two runs by their prompts' hashes.
HASHED = {
    "exam": "--dataset sample --shots 1 --requests 3",
    "text": "--dataset data/text.jsonl",
    "cold": "--dataset data/text.jsonl --cache cold",
    "turns": "--dataset data/chats.jsonl",
    "history": "--dataset data/chats.jsonl --turns last --cache cold",
    "token-ids": "--dataset data/ids.csv --dataset-type token-ids --protocol openai-completions",
    "synthetic": "--input-tokens uniform:20:40 --output-tokens 2 --prefix-tokens 4 --requests 3",
}
JUDGED = {
    "regressed": "compare nights/1 nights/3 --force",
    "unlike": "compare runs/exam runs/chats",
    "answers": "compare runs/exam runs/exam --force",
    "sweeps": "compare sweep sweep --force",
    "trend": "trend nights",
    **write_topics.JUDGED,
}


def write_all(folder):
    """Also keeps each command in commands.json, so that the tests can give it again."""
    folder.mkdir()
    _write_data(folder / "data")

    def call(line, code=None):
        done = cli(*shlex.split(line), cwd=folder)
        assert done.code in ((0, 1) if code is None else (code,)), done.err

    _write_runs(call)
    _write_sweeps(call, folder)
    _write_half_done(call)
    write_topics.write_all(call, folder)
    for name, line in JUDGED.items():
        call(f"{line} --json judged/{name}.json", 2 if name == "unlike" else None)
    commands = {"sweep": SWEEP, "generate": GENERATE, "judged": JUDGED}
    commands |= {"search": write_topics.SEARCH, "runs": list(write_topics.RUNS)}
    _write_json(folder / "commands.json", commands)
    _write_json(folder / "prompt-hashes.json", _prompt_hashes(call, folder))
    _tidy(folder)


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def _write_data(data):
    def lines(name, rows):
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (data / name).write_text(text, "utf-8")

    def chat(n):
        said = [("user", f"Row {n}: 你好"), ("assistant", "Hello"), ("user", f"Row {n}: go on")]
        messages = [{"role": role, "content": content} for role, content in said]
        return {"messages": messages, "model": "lora", "max_tokens": 3, "temperature": 0}

    data.mkdir()
    prompts = {n: f"Row {n}: name a river, 河流." for n in range(1, 5)}
    lines("text.jsonl", [{"prompt": text, "length": 400 * n} for n, text in prompts.items()])
    lines("chats.jsonl", map(chat, prompts))
    (data / "lines.txt").write_text("\n".join(prompts.values()) + "\n", "utf-8")
    (data / "ids.csv").write_text("1,2,3\n4,5,6,7\n")
    rows = "".join(f'00{n},"{text}"\n' for n, text in prompts.items())
    (data / "survey.csv").write_text("id,prompt\n" + rows, "gbk")
    book = openpyxl.Workbook()
    for row in [("prompt", "temperature"), *((text, n / 10) for n, text in prompts.items())]:
        book.active.append(row)
    book.save(data / "survey.xlsx")
    write_topics.write_data(data, lines)


def _write_runs(call):
    faulty = ("--style", "mindie", "--fault", "http_500=15%", "--fault", "truncated=15%")
    with (
        simulator("--guided", "ignored") as fast,
        simulator("--ttft-ms", 80) as slow,
        simulator(*faulty) as failing,
    ):
        fast, slow, failing = fast["url"], slow["url"], failing["url"]
        call(
            f"run --url {failing} --dataset sample --requests 16 --concurrency 2 --warmup 1 "
            "--protocol triton --slo ttft_p90<1ms --slo e2e_p50<9s --slo accuracy>=90% --devices 2 "
            "--cost-per-hour 3 --max-tokens 40000 --label exam --meta driver=24.1 --out runs/exam"
        )
        call(
            f"run --url {fast} --url {slow} --dataset data/chats.jsonl --rate 3 --arrival constant "
            f"--warmup 0 --metrics-url decode={fast}/metrics --out runs/chats"
        )
        call(
            f"run --url {fast} --input-tokens 20 --output-tokens 6 --prefix-tokens 8 --requests 4 "
            "--choice A,B --warmup 0 --lang zh --out runs/chinese"
        )
        for night, url in enumerate((fast, fast, slow, slow), start=1):
            call(
                f"run --url {url} --dataset data/text.jsonl --concurrency 2 --warmup 0 "
                f"--repeat 2 --meta commit=c{night} --out nights/{night}"
            )


def _write_sweeps(call, folder):
    with simulator("--ttft-ms", 80, "--slots", 2) as server:
        call(f"{SWEEP} --url {server['url']} --slo ttft_p90<140ms --devices 2 --out sweep")
    server = ScriptedServer(lambda post: post.say("a", "b") if post.number < 5 else post.hang())
    arguments = [*SWEEP.split(), "--url", server.url, "--out", "interrupted-sweep"]
    assert interrupt(arguments, folder, when=lambda: len(server.posts) == 7) == 130
    server.stop()


def _write_half_done(call):
    """Rows 1 and 3 are answered, row 2 has failed, and row 4 was never asked."""

    def answer(post):
        if "Row 2" in json.dumps(post.body):
            post.answer(400, {"error": "refused"})
        else:
            post.say("old", " answer")

    server = ScriptedServer(answer)
    for name, flags in GENERATE.items():
        call(f"generate --url {server.url} {flags} --rows 1-3 --out scratch/generate-{name}", 1)
    server.stop()


def _prompt_hashes(call, folder):
    hashes = {}
    with simulator() as server:
        for name, flags in HASHED.items():
            call(f"run --url {server['url']} {flags} --warmup 0 --out scratch/{name}", 0)
            lines = (folder / "scratch" / name / "records.jsonl").read_bytes().splitlines()
            records = sorted(map(json.loads, lines), key=lambda record: record["seq"])
            measured = [one["prompt_hash"] for one in records if one["phase"] == "measure"]
            hashes[name] = {"flags": flags, "hashes": measured}
    return hashes


def _tidy(folder):
    """Keeps the folder small, and free of the paths of the machine that wrote it."""
    (folder / "scratch" / "generate-jsonl").rename(folder / "runs" / "generate")
    shutil.rmtree(folder / "scratch")
    derived = ["report.*", "requests.csv", "acceptance.xlsx", "comparison.html", "comparison.md"]
    derived += ["nights/**/summary.json", "versus/**/summary.json"]
    for path in [path for pattern in derived for path in folder.rglob(pattern)]:
        path.unlink()
    release = Path(benchclient.__file__).parent.parent
    for path in [*folder.rglob("*.json"), *folder.rglob("*.xml")]:
        text = path.read_text("utf-8").replace(f"{folder}/", "").replace(f"{release}/", "")
        if path.name in ("summary.json", "comparison.json") or path.parent.name == "judged":
            text = json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":")) + "\n"
        path.write_text(text, "utf-8")
