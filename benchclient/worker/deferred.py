"""Work that gives way to reading: it is done in short slices, between the loop's polls."""

from collections import deque
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

import gevent

LATER_NS = 200_000_000
_SLICE_NS = 1_000_000
_TICK_S = 0.01

Work = Callable[[], object]


class DeferredWork:
    def __init__(self) -> None:
        self._urgent: deque[Work] = deque()  # in turn, or a busy worker would starve some slots
        self._queue: deque[Work] = deque()
        self.add_first, self.add_urgent = self._urgent.appendleft, self._urgent.append
        self.add = self._queue.append
        self._later: deque[tuple[int, Work]] = deque()  # with when each is due
        self._due: deque[Work] = deque()
        loop: Any = gevent.get_hub().loop
        self._before_poll = loop.prepare(priority=loop.MINPRI)  # after greenlets that are due
        self._before_poll.start(self._work)
        self._no_sleep = loop.idle()  # while it is active, the poll does not block
        self._ticker = loop.timer(_TICK_S, _TICK_S)

    def add_later(self, work: Work) -> None:
        """After `LATER_NS`, and then only when no other work is waiting."""
        if not self._later:
            self._ticker.again(self._tick)
        self._later.append((monotonic_ns() + LATER_NS, work))

    @property
    def put_off(self) -> int:
        """How much work from `add_later` is still to be done."""
        return len(self._later) + len(self._due)

    def _tick(self) -> None:
        later, now = self._later, monotonic_ns()
        while later and later[0][0] <= now:
            self._due.append(later.popleft()[1])
        if not later:
            self._ticker.stop()

    def _work(self) -> None:
        if not (self._urgent or self._queue or self._due):
            self._no_sleep.stop()
            return
        self._no_sleep.start(int)  # also if all get done: they may have woken greenlets
        until = monotonic_ns() + _SLICE_NS
        while (queue := self._urgent or self._queue or self._due) and monotonic_ns() < until:
            queue.popleft()()
