"""`--serve`: real engine processes, and that none outlives the command."""

import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from support import COMMAND, absent, alive, cli, wait_for
from test_real_server import INSTALLED

import benchclient
from benchclient.options.address import engine_command
from benchclient.options.option import build
from benchclient.options.spec import Spec
from benchclient.runner.display import Display
from benchclient.runner.engine import served, vllm_option

SMALL = ("--dataset", "sample", "--requests", 4, "--warmup", 0, "--max-tokens", 4)

# Notes its own id and its children's, then becomes the simulator or dies.
ENGINE = """
import os, signal, subprocess, sys
pids, manner, *command = sys.argv[1:]
family = [os.getpid(), os.getppid(), subprocess.Popen(["sleep", "100"]).pid]
if manner == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    family.append(subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
if manner == "dies" and sys.platform == "linux":
    family.append(subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
with open(pids, "a") as file:
    print(*family, file=file)
print("loading weights")
if manner == "dies":
    sys.exit("out of memory \\x1b[2J")
os.execv(command[0], command)
"""


class Engine:
    def __init__(self, folder):
        self._script, self._pids = folder / "engine.py", folder / "pids"
        self._script.write_text(ENGINE)
        self._pids.touch()

    def __call__(self, *flags, manner="plain"):
        simulator = [*COMMAND, "simulate", "--port", "{port}", "--ttft-ms", 5, "--itl-ms", 1]
        words = [sys.executable, self._script, self._pids, manner, *simulator, *flags]
        return shlex.join(map(str, words))

    @property
    def starts(self):
        return [list(map(int, line.split())) for line in self._pids.read_text().splitlines()]

    @property
    def left(self):
        return [pid for family in self.starts for pid in family if alive(pid)]


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Engine(tmp_path)


def test_a_run_keeps_the_log_and_can_be_made_again_and_compared(engine, simulator):
    serve = engine("--ready-after", 0.5)
    done = cli("run", "--serve", serve, *SMALL)
    (folder,) = Path("results").iterdir()
    assert (done.code, len(engine.starts), engine.left) == (0, 1, [])
    assert re.search(r"Starting the engine: .* --port \d+", done.err)
    assert "loading weights" in (folder / "engine.log").read_text()
    run = benchclient.load(folder)
    assert (run._manifest.spec["url"], run._manifest.spec["ready_timeout"]) == ("", 1800)

    assert cli(*shlex.split(run._document.command)[1:], "--out", "typed").code == 0
    assert cli("run", "--config", folder / "run.json", "--out", "again").code == 0
    assert benchclient.compare(folder, "typed", "again").summary["differences"] == []
    assert cli("run", "--config", folder, "--url", simulator().url).code == 0
    assert (len(engine.starts), engine.left) == (3, [])


def test_repeats_share_an_engine_and_each_case_has_its_own(engine):
    Path("job.toml").write_text(
        f"serve = {json.dumps(engine())}\n[cases.a]\nrepeat = 2\n[cases.b]\nconcurrency = 2\n"
    )
    done = cli("run", "--config", "job.toml", *SMALL, "--out", "job")
    assert (done.code, len(engine.starts), engine.left) == (0, 2, [])
    assert {path.name for path in Path("job/a").iterdir()} == {
        "engine.log",
        "repeats.json",
        "run-1",
        "run-2",
    }


def test_a_sweep_has_one_engine_and_resumes_on_another_port(engine):
    flags = ("sweep", *SMALL, "--out", "sweep", "--serve")
    assert cli(*flags, engine(manner="dies"), "--concurrency", 1).code == 3
    assert cli(*flags, engine(), "--concurrency", "1,2").code == 0
    done = cli(*flags, engine(), "--concurrency", "1,2,4")
    assert (done.code, len(engine.starts), engine.left) == (0, 3, [])
    assert "after step 2" in done.err
    assert Path("sweep/engine.log").read_text().count("loading weights") == 3


def test_generate_starts_an_engine_only_when_there_is_something_to_ask(engine):
    Path("rows.txt").write_text("one\ntwo\n")
    flags = ("generate", "--serve", engine(), "--input", "rows.txt", "--output", "out.jsonl")
    assert cli(*flags, "--rows", 1, "--out", "first").code == 0
    assert cli(*flags, "--out", "second").code == 0
    assert cli(*flags).code == 0
    assert (len(engine.starts), engine.left) == (2, [])
    assert "loading weights" in Path("second/engine.log").read_text()


def test_an_engine_that_dies_while_loading_shows_its_log_at_once(engine):
    done = cli("run", "--serve", engine(manner="dies"), *SMALL, timeout=30)
    assert (done.code, engine.left) == (3, [])
    assert "The engine has ended (exit 1)" in done.err
    assert "  loading weights\n  out of memory \\x1b[2J" in done.err


def test_a_given_ready_timeout_holds(engine):
    done = cli("run", "--serve", engine("--ready-after", 99), *SMALL, "--ready-timeout", 1)
    assert (done.code, engine.left) == (3, [])
    assert "not ready after 1 s" in done.err
    assert build(Spec, {"serve": "vllm:m", "ready_timeout": 120.0}).ready_timeout == 120


@pytest.mark.slow
def test_a_failed_run_stops_even_children_that_hide_and_ignore_sigterm(engine):
    done = cli("run", "--serve", engine("--fault", "http_500=100%", manner="stubborn"), *SMALL)
    assert (done.code, len(engine.starts[0]), engine.left) == (1, 4, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("phase", ["loading", "measuring"])
def test_no_signal_leaves_a_process(engine, background, number, phase):
    serve = engine("--ready-after", 99 if phase == "loading" else 0)
    flags = ("--dataset", "sample", "--duration", 60, "--repeat", 2, "--out", "out")
    process = background("run", "--serve", serve, *flags)
    wait_for(Path("out/run-1/run.json").exists if phase == "measuring" else lambda: engine.starts)
    process.send_signal(number)
    process.communicate(timeout=30)
    if number == signal.SIGKILL:
        wait_for(lambda: not engine.left)
    else:
        assert (process.returncode, engine.left) == (130, [])


def test_a_sweep_whose_engine_dies_does_not_wait_for_it(engine, background):
    flags = ("--dataset", "sample", "--duration", 2, "--warmup", 0, "--concurrency", "1,2")
    process = background("sweep", "--serve", engine(), *flags, "--out", "out")
    wait_for(lambda: list(Path("out").glob("*/run.json")))
    os.kill(engine.starts[0][0], signal.SIGKILL)
    _, err = process.communicate(timeout=60)
    assert (process.returncode, engine.left) == (3, [])
    assert "The engine has ended (signal 9" in err


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (("--url", "127.0.0.1:9"), "not both"),
        (("--dataset", "absent"), "absent"),
        (("--protocol", "vllm-generate", "--json-object"), "structured output"),
        (("--serve", "engine --port 80"), "{port}"),
        (("--serve", "engine '{port}"), "quotes"),
        (("--serve", "vllm:"), "vllm:MODEL"),
        (("--serve", "vllm:m --host=0.0.0.0"), "without --host"),
        (("--serve", "vllm:m"), "pip install vllm"),
        (("--serve", "llama.cpp:m.gguf"), "Install llama.cpp"),
        (("--serve", "A=1 engine {port}"), "`env`"),
    ],
)
def test_mistakes_start_nothing(engine, flags, advice):
    done = cli("run", "--serve", engine(), *SMALL, *flags, "--out", "out", env={"PATH": "/absent"})
    assert (done.code, engine.starts, Path("out").exists()) == (2, [], False)
    assert advice in done.err


def test_versus_says_what_to_do_instead(engine):
    done = cli("versus", "--serve", engine(), *SMALL)
    assert (done.code, engine.starts) == (2, [])
    assert "`compare`" in done.err


def test_a_key_in_the_command_is_neither_shown_nor_stored(engine):
    key = "engine-key-123"
    done = cli("run", "--serve", engine("--api-key", key), "--api-key", key, *SMALL, "--out", "out")
    assert done.code == 0
    assert key not in done.out + done.err
    assert not any(key in path.read_text() for path in Path("out").iterdir())


def test_without_a_folder_the_place_of_the_log_is_said(engine, capsys):
    with served(build(Spec, {"serve": engine()}), Display()) as spec:
        assert spec.url[0].host == "127.0.0.1"
    log = Path(re.search("Its log is (.*)", capsys.readouterr().err)[1])
    assert "loading weights" in log.read_text()
    log.unlink()
    assert engine.left == []


def test_the_command_for_vllm():
    assert engine_command(vllm_option("my models/it's", 2), 81) == [
        *("vllm", "serve", "my models/it's", "--tensor-parallel-size", "2"),
        *("--host", "127.0.0.1", "--port", "81"),
    ]


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_real_llama_cpp(engine):
    if not (INSTALLED / ".done-gguf").exists():
        absent(
            "llama.cpp is not installed: BENCH_INSTALL_ONLY=1 tests/tools/real-server llama.cpp 1"
        )
    # The wrapper notes the id of the process that then becomes the real program.
    wrapper, real = Path("llama-server").absolute(), max(INSTALLED.glob("*/bin/llama-server"))
    wrapper.write_text(f'#!/bin/sh\necho $$ >> pids\nexec {shlex.quote(str(real))} "$@"\n')
    wrapper.chmod(0o755)
    env = {"PATH": str(wrapper.parent)}
    model = shlex.quote(str(INSTALLED / "models" / "smollm2.gguf"))
    serve = f"llama.cpp:{model} --threads 1 --ctx-size 4096 --offline"
    flags = (*SMALL, "--shots", 0, "--concurrency", 2)
    assert cli("run", "--serve", serve, *flags, "--out", "out", env=env, timeout=250).code == 0
    assert benchclient.load("out")._manifest.server.engine == "llama.cpp"

    assert cli("run", "--serve", "llama.cpp:absent.gguf", *flags, env=env).code == 2
    Path("broken.gguf").write_text("not a model")
    done = cli("run", "--serve", "llama.cpp:broken.gguf --offline", *flags, env=env)
    assert (done.code, len(engine.starts), engine.left) == (3, 2, [])
    assert "failed to load model" in done.err
