"""Repeated flags, closed streams, early interrupts and values without a bottom."""

import json
import os
import subprocess
import sys

import pytest
from support import COMMAND, cli, launch

import benchclient

PROMPTS = ("prompts", "--dataset", "sample", "--requests", 1)


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("prompts --dataset other --dataset sample", "--dataset is given 2 times"),
        ("run --api-key=made-up-1 --api-key made-up-2", "--api-key is given 2 times"),
        ("run --header X-Key:made-up-1 --header X-Key:made-up-2", "--header X-Key is given 2"),
        ("run --meta a=1 --meta b=1 --meta a=2", "--meta a is given 2 times"),
        ("versus --rounds 1 --repeat 2", "--rounds is given 2 times"),
        ("compare a b --threshold ttft_p90=5%,1% --threshold ttft_p90=off", "ttft_p90 is given 2"),
        ("--Conc 1 --Concurrency 2", "--Concurrency is given 2 times"),
        ("run --seed 1 --seed 1 --meta a=1 --meta b=2 --slo e2e<1s --slo e2e<2s", None),
    ],
)
def test_a_value_is_never_replaced_in_silence(line, warning, tmp_path):
    err = cli(*line.split(), cwd=tmp_path).err
    assert err.count("only the last counts") == bool(warning)
    assert (warning or "") in err and "made-up" not in err


def test_the_last_of_a_repeated_flag_counts():
    done = cli(*PROMPTS, "--requests", 2)
    assert (done.code, len(done.out.splitlines())) == (0, 2)


def test_a_run_with_every_stream_closed_writes_a_whole_folder(scripted, tmp_path):
    flags = ["--url", scripted().url, "--dataset", "sample", "--requests", "2", "--warmup", "0"]
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *COMMAND, "run", *flags, "--out", "out"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == 0
    assert benchclient.load(tmp_path / "out").summary["requests"]["ok"] == 2


@pytest.mark.parametrize(
    ("words", "code"), [(("--help",), 0), (("rnu",), 2), ((*PROMPTS, "--requests", 2), 0)]
)
def test_a_closed_pipe_changes_no_exit_code(words, code):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(**launch(words), stdout=writer, stderr=writer, timeout=60)
    os.close(writer)
    assert done.returncode == code


# Ctrl-C comes as the module is looked for. Like an extension module, it may hide the interrupt.
INTERRUPTING = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {error} from None
sys.meta_path.insert(0, Finder())
from benchclient.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("module", "error"),
    [("click", "KeyboardInterrupt"), ("benchclient.cli.commands", "ImportError")],
)
def test_ctrl_c_during_imports_is_an_interrupt(module, error):
    script = INTERRUPTING.format(module=module, error=error)
    done = subprocess.run([sys.executable, "-c", script, "run"], capture_output=True, text=True)
    assert done.returncode == 130 and "Traceback" not in done.stderr


# Python prints an exception that is raised in a finalizer, and carries on.
IN_A_FINALIZER = """
import signal, time
from benchclient.cli import main
class Connection:
    def __del__(self):
        signal.raise_signal(signal.{name})
def wait_for_the_server(_):
    Connection()
    time.sleep(10)
main._run = wait_for_the_server
main.main()
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_comes_in_a_finalizer_is_not_lost(name):
    script = IN_A_FINALIZER.format(name=name)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


def nested(levels):
    return '{"not":' * levels + "{}" + "}" * levels


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--extra-body", nested(600)),
        ("--json-schema", nested(600)),
        ("--config", f'{{"extra_body": {nested(600)}}}'),
        ("--config", f'{{"meta": {nested(60_000)}}}'),
        ("--config", "label = " + "[" * 600 + "]" * 600),
        ("--config", "[extra_body" + ".a" * 600 + "]"),
    ],
    ids=lambda value: value[:14],
)
def test_a_value_nested_too_deeply_is_refused(flag, text, tmp_path):
    (tmp_path / "deep").write_text(text)
    done = cli("run", flag, text if flag == "--extra-body" else "deep", cwd=tmp_path)
    assert done.code == 2 and flag in done.err and "nested more than 64 levels" in done.err


def test_a_value_nested_to_the_limit_is_sent_and_a_deeper_run_folder_is_refused(run, scripted):
    server = scripted()
    done = run(server, "--requests", 1, "--extra-body", nested(63), "--json-schema", nested(63))
    assert server.posts[0].body["not"] == json.loads(nested(62))
    assert cli("report", done.folder).code == 0
    text = json.dumps(done.manifest | {"spec": done.manifest["spec"] | {"extra_body": "HERE"}})
    (done.folder / "run.json").write_text(text.replace('"HERE"', nested(600)))
    assert "is damaged" in cli("report", done.folder).err
