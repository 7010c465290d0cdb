"""What was released stays. Anything may be added; a loss fails here.

freeze.py writes the JSON snapshots in released/ from a release. Never edit one to pass a test.
"""

import importlib
import inspect
import re

import observe
import pytest
import snapshot
from support import ROOT


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if observer in observe.SLOW else [])
        for name, observer in observe.OBSERVERS.items()
    ],
)
def test_nothing_released_is_lost(name, tmp_path):
    lost = snapshot.lost(name, observe.OBSERVERS[name](tmp_path))
    assert not lost, "\n".join(["Lost since a release:", *lost])


def test_the_warning_codes_that_scripts_match_on_keep_their_spelling():
    """By the source, since most need a failing machine. The snapshots hold some by behaviour."""
    source = "".join(path.read_text("utf-8") for path in (ROOT / "benchclient").rglob("*.py"))
    released = (snapshot.RELEASED / "warning_codes.txt").read_text("utf-8").split()
    assert set(released) - set(re.findall(r'"(\w+)"', source)) == set()


def test_installed_scripts_still_find_their_entry_point():
    inspect.signature(importlib.import_module("benchclient.cli.main").main).bind()
    assert 'benchclient = "benchclient.cli.main:main"' in (ROOT / "pyproject.toml").read_text()


def test_another_release_can_still_call_install_on_a_dask_worker():
    """It is pickled by module and name, and Dask passes the worker by this keyword."""
    install = importlib.import_module("benchclient.runner.cluster.relay").install
    inspect.signature(install).bind(dask_worker=None)
    assert (install.__module__, install.__name__) == ("benchclient.runner.cluster.relay", "install")
