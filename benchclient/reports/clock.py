"""A run's times as the client's clock showed them, to match with a server's log."""

import functools
from datetime import datetime, timedelta

from benchclient.base.language import tr

_MILLISECONDS = [f".{ms:03}" for ms in range(1000)]


class Clock:
    """The records count their seconds from `started`. If that is no time, all texts are empty."""

    def __init__(self, started: str) -> None:
        try:
            zero = datetime.fromisoformat(started)
        except ValueError:
            self._zero, self._zero_ms, self.zone = None, 0.0, ""
        else:
            self._zero, self._zero_ms = zero.replace(microsecond=0), zero.microsecond / 1000
            self.zone = zero.tzname() or ""
        # Many requests share a second, and formatting each anew would slow a large run's report.
        self._second = functools.lru_cache(4096)(self._format)

    def _format(self, second: int) -> tuple[str, str] | None:
        try:
            text = self._zero and (self._zero + timedelta(seconds=second)).isoformat()
        except OverflowError:
            return None
        return (text[:19], text[19:]) if text else None

    def iso(self, seconds: float | None) -> str:
        """`2026-03-01T14:05:03.120+08:00`."""
        if seconds is None:
            return ""
        second, ms = divmod(round(self._zero_ms + seconds * 1000), 1000)
        parts = self._second(second)
        return parts[0] + _MILLISECONDS[ms] + parts[1] if parts else ""

    def time(self, seconds: float | None) -> str:
        """`14:05:03.120`, with the date if that is not the day on which the run started."""
        text = self.iso(seconds)
        return text[11:23] if text[:10] == self.iso(0)[:10] else text[:23].replace("T", " ")

    def second(self, seconds: float) -> str:
        """The same, to the second."""
        return self.time(seconds)[:-4]


def duration_words(seconds: float) -> str:
    """`6.2 s`, `12 min 5 s` or `11 h 58 min`."""
    if seconds < 99.95:
        return tr("{seconds:.1f} s", seconds=seconds)
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return tr("{minutes} min {seconds} s", minutes=minutes, seconds=rest)
    hours, minutes = divmod(round(seconds / 60), 60)
    return tr("{hours} h {minutes} min", hours=hours, minutes=minutes)
