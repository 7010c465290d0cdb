"""Progress lines in the log of a long run."""

import re
import time
from types import SimpleNamespace

import pytest
from made import made_record

from benchclient.runner import display
from benchclient.store.metrics import GENERATION

NIGHT = 12 * 3600


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, strftime=time.strftime)
    monkeypatch.setattr(display, "time", clock)
    return clock


@pytest.fixture
def progress(clock):
    return display.Progress(display.Display(), "Measuring", GENERATION, None, NIGHT)


def test_twelve_hours_take_a_page_or_two(clock, progress, capsys):
    for clock.now in range(NIGHT):
        progress.show()
    lines = capsys.readouterr().err.splitlines()
    assert 100 < len(lines) < 140
    assert re.match(r"\d\d:\d\d:\d\d Measuring, 5 s so far, about 12 h 0 min left", lines[0])
    assert re.search(r", 11 h 5\d min so far, about \d min \d+ s left", lines[-1])


def test_a_slowdown_in_the_last_hour_shows_in_full(clock, progress, capsys):
    fast, slow = made_record(output_tokens=100), made_record(output_tokens=50)
    for clock.now in range(NIGHT):
        progress.add(fast if clock.now < NIGHT - 3600 else slow)
        progress.show()
    lines = capsys.readouterr().err.splitlines()
    assert lines[-10].endswith(" 100 tokens/s") and lines[-1].endswith(" 50 tokens/s")


def test_the_tokens_of_a_dropped_reply_count_in_the_rate(clock, progress, capsys):
    progress.add(made_record(output_tokens=100))
    progress.add(made_record(output_tokens=50, status="cancelled", dropped=True))
    clock.now = 5
    progress.show()
    assert capsys.readouterr().err.endswith(" 30 tokens/s\n")


def test_a_dropped_replys_events_hold_as_many_tokens_as_those_of_whole_ones(
    clock, progress, capsys
):
    dropped = {"status": "cancelled", "dropped": True, "output_source": "events"}
    progress.add(made_record(output_tokens=10, gaps_ms=[20] * 9, **dropped))
    clock.now = 5
    progress.show()
    assert capsys.readouterr().err.endswith(" 2 tokens/s\n")  # nothing tells their size yet
    progress.add(made_record(output_tokens=80, gaps_ms=[20] * 19))
    clock.now = 10
    progress.show()
    assert capsys.readouterr().err.endswith(" 12 tokens/s\n")  # 10 events of 4, and 80


def test_a_replica_that_stays_down_stays_in_view(clock, progress, capsys):
    clock.now = 5
    progress.show(replicas_down=1)
    assert capsys.readouterr().err.endswith("1 replica is down\n")
