"""The worker's sense of time: receive stamps, exact sleeps, and how late its own loop runs."""

import contextlib
import ctypes
import gc
import os
import socket
import struct
import sys
from collections import Counter
from time import monotonic_ns, process_time, time_ns
from typing import Any

import gevent

from benchclient.store.record import WorkerHealth

_SO_TIMESTAMPNS = 35  # Linux; Python has no name for it
_unpack_timespec = struct.Struct("ll").unpack
ANCILLARY_BYTES = 64

SECOND = 1_000_000_000
_CLOCK_MONOTONIC = _ABSOLUTE = _READ = 1

_BEAT_NS = 5_000_000
_ON_TIME_NS = 2_000_000  # the loop's own timers are only good to a millisecond
_GARBAGE_OBJECTS = 200_000

# Its bytes, the kernel's stamp if any, when it was made, and the clock's `offset` and
# `blind_since` then. Working them out later, for many reads at once, costs less.
Read = tuple[bytes, bytes | None, int, int, int]


def ask_for_stamps(sock: socket.socket) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # some sandboxes lack it
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


class Clock:
    """Moves the kernel's wall-clock stamps to the monotonic clock."""

    def __init__(self) -> None:
        self.reads = self.fallbacks = 0
        self.blind_since = 0  # since when the loop may have left its sockets unread
        self.offset = time_ns() - monotonic_ns()
        # Linux starts to stamp a moment after the first socket asks, and stops after the last.
        self._keeps_stamps_on = socket.socket()
        ask_for_stamps(self._keeps_stamps_on)

    def sync(self) -> None:
        """The two clocks tick together, and part only when the wall clock is set."""
        before, wall, after = monotonic_ns(), time_ns(), monotonic_ns()
        if after - before < 5_000:  # otherwise the process was interrupted in between
            self.offset = wall - (before + after) // 2

    def stamps(self, reads: list[Read], earliest: int) -> list[int]:
        """When each read's bytes arrived, which was after `earliest`."""
        self.reads += len(reads)
        stamps = []
        for _, timespec, read_at, offset, _ in reads:
            seconds, nanoseconds = _unpack_timespec(timespec) if timespec else (0, 0)
            stamp = seconds * SECOND + nanoseconds - offset
            if not (timespec and earliest <= stamp <= read_at):
                stamp = read_at
                self.fallbacks += 1
            stamps.append(earliest := stamp)
        return stamps


def seconds_until(deadline: int) -> float:
    return max(deadline - monotonic_ns(), 0) / SECOND


def sleep_until(deadline: int) -> None:
    """Up to a millisecond late, which is the grain of the loop's timers."""
    while left := seconds_until(deadline):
        gevent.sleep(left)


class Alarm:
    """For one greenlet. On Linux it is a timer file, which the kernel wakes on time."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._fd = -1
        if sys.platform == "linux":  # os.timerfd_create needs Python 3.13
            self._fd = self._libc.timerfd_create(_CLOCK_MONOTONIC, os.O_NONBLOCK)
        self._hub: Any = gevent.get_hub()
        self._watcher = self._hub.loop.io(self._fd, _READ) if self._fd >= 0 else None

    def sleep_until(self, deadline: int) -> None:
        if self._watcher and deadline > monotonic_ns():
            setting = struct.pack("llll", 0, 0, *divmod(deadline, SECOND))
            if self._libc.timerfd_settime(self._fd, _ABSOLUTE, setting, None) == 0:
                self._hub.wait(self._watcher)
        sleep_until(deadline)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            os.close(self._fd)


class Monitor:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        loop: Any = gevent.get_hub().loop
        self._timer = loop.timer(_BEAT_NS / 1e9, _BEAT_NS / 1e9, priority=loop.MAXPRI)
        self._lags_ms: Counter[float] = Counter()
        self._began = self._due = self._slots = 0
        self._cpu_began = 0.0
        self.starved_ns = self._turnaround_ns = self._replies = 0

    def start(self, slots: int) -> None:
        self._lags_ms.clear()
        self._clock.reads = self._clock.fallbacks = self.starved_ns = 0
        self._turnaround_ns = self._replies = 0
        self._slots, self._began, self._cpu_began = slots, monotonic_ns(), process_time()
        self._due = self._clock.blind_since = self._began + _BEAT_NS
        self._timer.again(self._beat, update=True)

    def stop(self) -> None:
        self._timer.stop()

    def replied(self, ended: int) -> None:
        self._turnaround_ns += monotonic_ns() - ended
        self._replies += 1

    def _beat(self) -> None:
        now = monotonic_ns()
        lag = max(now - self._due, 0)
        self._clock.blind_since = self._due if lag > _ON_TIME_NS else now + _BEAT_NS
        self._due = now + _BEAT_NS
        self._timer.again(self._beat, update=True)
        # A stall also swallows the beats that were due during it, and each of them counts.
        for missed in range(lag, -1, -_BEAT_NS):
            self._lags_ms[round(missed / 1e6, 1 if missed < 10_000_000 else 0)] += 1
        self._clock.sync()
        # The collector is off. Only exceptions leave cycles, so this waits for a storm of failures.
        if gc.get_count()[0] > _GARBAGE_OBJECTS:
            gc.collect(0)

    def health(self, worker: int) -> WorkerHealth:
        elapsed = max(monotonic_ns() - self._began, 1)
        return WorkerHealth(
            worker=worker,
            seconds=round(elapsed / 1e9, 3),
            cpu_share=round((process_time() - self._cpu_began) / (elapsed / 1e9), 3),
            loop_lag_p99_ms=self._lag_p99(),
            starved_share=round(min(self.starved_ns / (elapsed * self._slots), 1), 4),
            turnaround_ms=round(self._turnaround_ns / max(self._replies, 1) / 1e6, 3),
            reads=self._clock.reads,
            kernel_stamps=self._clock.reads - self._clock.fallbacks,
        )

    def _lag_p99(self) -> float | None:
        above = self._lags_ms.total() // 100
        for lag in sorted(self._lags_ms, reverse=True):
            above -= self._lags_ms[lag]
            if above < 0:
                return lag
        return None
