"""The part of write_formats.py with a run for each topic, and the folders of several runs."""

import itertools
import time

from processes import simulator
from support import ScriptedServer

import benchclient

SHORT = "--input-tokens 16 --output-tokens 4"
# The runs that need only a simulator, so that the tests can repeat them.
RUNS = {
    "embeddings": "--url {url}/v1/embeddings --dataset data/text.jsonl --batch 2 "
    "--extra-body '{{\"dimensions\": 4}}'",
    "rerank": "--url {url}/v1/rerank --dataset data/rerank.jsonl",
    "mix": "--url {url} --config data/mix.toml",
    "agent": "--url {url} --dataset agent --prefix-tokens 20 --input-tokens 40 --tool-tokens 10 "
    "--output-tokens 4 --turns 2 --think-time 10ms --requests 4 --slo task_p90<1h",
    "cancel": "--url {url} --input-tokens 16 --output-tokens 12 --requests 4 --cancel 50%",
    "logprobs": "--url {url} --dataset data/text.jsonl --temperature 0 --logprobs 2 --max-tokens 3",
    "tools": "--url {url} --dataset data/tools.jsonl --slo valid_tool_calls>=99%",
    "needle": "--url {url} --dataset needle --input-tokens 256,512 --requests 4 --max-tokens 16",
    "log": "--url {url}/v1/responses --dataset data/log.jsonl --dataset-type log",
}
MIX = """\
requests = 6
concurrency = 2

[classes.pictures]
weight = 1
input_tokens = 16
output_tokens = 3
images = 1
image_size = "32x32"
slo = "ttft_p90<1h"

[classes.exam]
weight = 1
dataset = "sample"
shots = 0
max_tokens = 4
"""
CASES = """\
warmup = 0
requests = 2

[cases.met]
input_tokens = 16
output_tokens = 4
slo = "e2e_p50<1h"

[cases.missed]
dataset = "data/text.jsonl"
slo = "e2e_p50<1ms"
"""
SEARCH = (
    f"sweep {SHORT} --search concurrency --max-load 2 --requests 4 --warmup 0 --demand 8 "
    "--devices 2 --slo e2e_p50<1h"
)
JUDGED = {
    "same-answers": "compare runs/logprobs runs/logprobs --answers",
    "other-answers": "compare runs/logprobs runs/garbled --answers",
    "vectors": "compare runs/embeddings runs/embeddings --answers",
}


def write_data(data, lines):
    weather = {"name": "weather", "parameters": {"type": "object"}}
    steps = [
        {"role": "user", "content": "Is it cold in Oslo?"},
        {"role": "assistant", "tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]},
        {"role": "tool", "content": "3 °C"},
        {"role": "assistant", "content": "Yes, 3 °C."},
    ]
    lines(
        "tools.jsonl", [{"tools": [{"type": "function", "function": weather}], "messages": steps}]
    )
    lines("rerank.jsonl", [{"query": f"river {n}", "documents": ["Nile", "长江"]} for n in (1, 2)])
    logged = [{"input": "Hi", "max_output_tokens": 3, "stream": stream} for stream in (True, False)]
    lines(
        "log.jsonl",
        [
            {"timestamp": f"2025-03-01T09:30:00.{n}00Z", "request": body, "tenant": f"t{n}"}
            for n, body in enumerate(logged)
        ],
    )
    (data / "mix.toml").write_text(MIX)
    (data / "cases.toml").write_text(CASES)


def write_all(call, folder):
    with (
        simulator("--itl-ms", 20, "--leak", "cache") as server,
        simulator("--perturb", 5, "--garble", "replacement", "--output-tokens", 24) as other,
    ):
        url = server["url"]
        for name, flags in RUNS.items():
            call(f"run {flags.format(url=url)} --warmup 0 --out runs/{name}")
        call(
            f"run --url {other['url']} --dataset data/text.jsonl --temperature 0 --warmup 0 "
            "--out runs/garbled"
        )
        usual = "--warmup 0 --no-metrics"
        call(f"run --url {url} --dataset sample --requests 4 --repeat 2 {usual} --out repeats")
        call(f"run --url {url} --config data/cases.toml --no-metrics --out cases", 1)
        call(f"{SEARCH} --url {url} --no-metrics --out search", 0)
        call(f"versus {url} {other['url']} --rounds 1 {SHORT} --requests 2 {usual} --out versus")
        rows = [{"prompt": f"Row {n}", "topic": "河流", "status": n} for n in (1, 2)]
        benchclient.run(url=url, dataset=rows, warmup=0, quiet=True, out=folder / "runs" / "rows")
    _write_outage(call)
    _write_devices(call)


def _write_outage(call):
    """The third request takes the server down for three seconds."""
    back_at = 0

    class Pages:
        def get(self, path, default):
            is_down = time.monotonic() < back_at
            return (503, {}) if is_down else usual.get(path, default)

    def answer(post):
        nonlocal back_at
        if post.number == 2:
            back_at = time.monotonic() + 3
        if time.monotonic() < back_at:
            post.close_connection = True
        else:
            post.say("a", "b", wait=0.5)

    server = ScriptedServer(answer, pages={"/health": (200, {})})
    usual, server.pages = server.pages, Pages()
    call(
        f"run --url {server.url} --dataset data/text.jsonl --duration 6s --concurrency 1 "
        "--warmup 0 --keep-going --slo outages<=0 --out runs/outage",
        1,
    )
    server.stop()


def _write_devices(call):
    """Two GPUs draw 400 W each, and the second has an error."""
    ticks = itertools.count()

    class Pages:
        def get(self, path, default):
            tick = next(ticks)
            figures = {"POWER_USAGE": 400, "GPU_UTIL": 90, "FB_USED": 70000, "SM_CLOCK": 1980}
            figures["TOTAL_ENERGY_CONSUMPTION"] = tick * 400_000
            page = "".join(
                f'DCGM_FI_DEV_{name}{{gpu="{gpu}",modelName="NVIDIA H100"}} {value}\n'
                for gpu in (0, 1)
                for name, value in (figures | {"XID_ERRORS": 79 * gpu * (tick > 3)}).items()
            )
            return 200, page.encode()

    server = ScriptedServer(lambda post: post.say("a", "b", wait=1.2))
    exporter = ScriptedServer(None)
    exporter.pages = Pages()
    call(
        f"run --url {server.url} --dataset data/text.jsonl --concurrency 1 --warmup 0 "
        f"--metrics-url {exporter.url} --device-ids 0-1 --out runs/devices",
        0,
    )
    server.stop()
    exporter.stop()
