import fcntl
import itertools
import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from support import COMMAND, ROOT, ScriptedServer, absent, cli, launch


def pytest_configure():
    heed_ignored_signals()


def heed_ignored_signals():
    """A child inherits an ignored signal, as after `&` or nohup, but not a handler."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    """Each `alone` test waits for the running ones to end. In a row, they wait only once."""
    items.sort(key=lambda item: not item.get_closest_marker("alone"))


@pytest.hookimpl(wrapper=True, tryfirst=True)  # first, so that waiting is no part of the timeout
def pytest_runtest_protocol(item):
    """Tests share a lock among xdist's processes, and one that is marked `alone` owns it."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    shared = Path(item.config.option.basetemp).parent
    with (shared / "running.lock").open("w") as running:
        with (shared / "next.lock").open("w") as queue:  # or the others would keep passing it
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(
                running, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH
            )
        return (yield)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("BENCHCLIENT_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "cmmlu").is_dir():
        absent("the real data sets are absent: set BENCHCLIENT_DATA to the folder holding them")
    return folder


@pytest.fixture
def simulator():
    started = []

    def start(*flags):
        command = ["simulate", "--exit-with-stdin", "--port", 0, "--management-port", 0, *flags]
        process = subprocess.Popen(**launch(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        started.append(process)
        return SimpleNamespace(**json.loads(process.stdout.readline()), process=process)

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def scripted():
    """Starts servers whose every answer the test writes."""
    started = []

    def start(script=lambda request: request.say("a", "b"), **options):
        started.append(ScriptedServer(script, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def run(tmp_path):
    """`benchclient run` on the sample with no warm-up, unless the flags say otherwise."""
    numbers = itertools.count()

    def start(server, *flags, **options):
        folder = tmp_path / f"run{next(numbers)}"
        usual = ["--url", getattr(server, "url", server), "--dataset", "sample", "--warmup", 0]
        outcome = cli("run", *usual, "--out", folder, *flags, cwd=tmp_path, **options)
        outcome.folder = folder
        return outcome

    return start


@pytest.fixture
def background(tmp_path):
    """The command as a process that the test can signal."""
    started = []

    def start(*arguments):
        process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Two authorities, `ours` and `other`, each with a server, a client and an encrypted key."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in ("ours", "other"):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / f"{name}-ca.pem")
        for role, host in (("server", "127.0.0.1"), ("client", "client.example")):
            issued = authority.issue_cert(host, "server.example")
            issued.cert_chain_pems[0].write_to_path(folder / f"{name}-{role}.pem")
            issued.private_key_pem.write_to_path(folder / f"{name}-{role}.key")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        locked = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(f"{name}-passphrase".encode()),
        )
        (folder / f"{name}-client-encrypted.key").write_bytes(locked)
    return folder
