"""What a run shows on stderr while it lasts: a live line on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections import Counter, deque
from statistics import median
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple

from benchclient.base.language import joined, plural, tr
from benchclient.base.text import printable
from benchclient.reports.clock import duration_words
from benchclient.store.metrics import METRICS, Kind, figure_name
from benchclient.store.record import Record

if TYPE_CHECKING:
    from rich.live import Live

# Plain lines come a tenth of the time so far apart, within these bounds: about 120 in 12 hours.
_PLAIN_INTERVAL, _LONGEST_INTERVAL, _INTERVAL_SHARE = 5.0, 600.0, 0.1
_LIVE_INTERVAL = 0.25
_BAR = 30  # columns
_WINDOW = 500  # the latest requests, whose medians are shown
_RATE_SECONDS = 60.0  # the throughput shown is of at least that long, and that many requests


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet or sys.stderr is None  # in a program that was started without one
        self._on_terminal = not self._quiet and sys.stderr.isatty()
        self._live: Live | None = None
        self._shown_at, self._began = 0.0, time.monotonic()
        self._shown_detail = ""

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.clear()

    def note(self, message: str) -> None:
        self.clear()
        # A closed terminal or pipe must not cost the run its results.
        with contextlib.suppress(OSError):
            if not self._quiet:
                print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: object) -> None:
        self.note(tr("Warning: {message}", message=message))

    @property
    def due(self) -> bool:
        """Whether `progress` would show anything, so that its figures are not made in vain."""
        plain = max(_INTERVAL_SHARE * (self._shown_at - self._began), _PLAIN_INTERVAL)
        interval = _LIVE_INTERVAL if self._on_terminal else min(plain, _LONGEST_INTERVAL)
        return not self._quiet and time.monotonic() - self._shown_at >= interval

    def restart(self) -> None:
        """Plain lines stay away for a while, so that a short phase prints none."""
        self._began = time.monotonic()
        self._shown_at = 0 if self._on_terminal else self._began

    def status(self, headline: str, detail: str) -> None:
        if self.due or detail != self._shown_detail:
            self._shown_detail = detail
            self.progress(headline, detail, None)

    def progress(self, headline: str, detail: str, done: float | None) -> None:
        self._shown_at = time.monotonic()
        if not self._on_terminal:
            self.note(tr("{headline}: {detail}", headline=headline, detail=detail))
            return
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        console = self._live.console if self._live else Console(stderr=True)
        top, words = Table.grid(padding=(0, 2)), Text(printable(headline), "bold")
        room = min(console.width - words.cell_len - 2, _BAR)  # the words come first
        bar = [] if done is None or room <= 0 else [ProgressBar(1, done, width=room)]
        top.add_row(*bar, words)
        with contextlib.suppress(OSError):
            if self._live is None:
                self._live = Live(
                    console=console,
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(Group(top, Text(printable(detail))), refresh=True)

    def clear(self) -> None:
        live, self._live = self._live, None
        if live:
            with contextlib.suppress(OSError):
                live.stop()


class _Mark(NamedTuple):
    elapsed: float
    successes: int
    done: float  # tokens, or whatever else the throughput counts
    dropped_events: int


class Progress:
    def __init__(
        self, display: Display, title: str, kind: Kind, requests: int | None, duration: float | None
    ) -> None:
        self._display, self._title = display, title
        self._requests, self._duration = requests, duration
        self._began = time.monotonic()
        self._statuses: Counter[str] = Counter()
        self._done, self._rate = 0.0, METRICS[kind.throughput]
        # Usage comes last, so a dropped reply's events count as those of whole replies do.
        self._dropped_events = self._whole_events = self._whole_tokens = 0
        shown = [
            METRICS[key] for key in (("ttft_ms", "tpot_ms") if kind.generates else ("e2e_ms",))
        ]
        self._latest = [(metric, deque[float](maxlen=_WINDOW)) for metric in shown]
        self._marks = deque([_Mark(0, 0, 0, 0)], maxlen=2)
        display.restart()

    def add(self, record: Record) -> None:
        self._statuses["dropped" if record.dropped else record.status] += 1
        if record.dropped and record.output_source == "events":
            self._dropped_events += record.output_tokens or 0
        elif record.status == "ok" or record.dropped:  # as in the report's rate
            self._done += getattr(record, self._rate.of) or 0
        if record.status == "ok":
            if record.gaps_ms:
                self._whole_events += len(record.gaps_ms) + 1
                self._whole_tokens += record.output_tokens or 0
            for metric, samples in self._latest:
                if metric.read and (value := metric.read(record)) is not None:
                    samples.append(value)

    def show(self, down_for: float | None = None, replicas_down: int = 0) -> None:
        """`down_for` is in seconds, while the server is down."""
        if not self._display.due:
            return
        elapsed, ended = time.monotonic() - self._began, self._statuses.total()
        done = max(
            ended / self._requests if self._requests else 0,
            elapsed / self._duration if self._duration else 0,
        )
        phase = self._title
        if self._requests and ended <= self._requests:  # `generate`'s retries can pass it
            count = tr("{ended:,} of {requests:,}", ended=ended, requests=self._requests)
            phase = tr("{phase} {count}", phase=phase, count=count)
        headline = joined(
            phase,
            tr("{time} so far", time=_span(elapsed)),
            0 < done < 1 and tr("about {time} left", time=_span(elapsed / done - elapsed)),
        )
        statuses = self._statuses
        figures = [tr("{ok:,} ok, {failed:,} failed", ok=statuses["ok"], failed=statuses["failed"])]
        if dropped := statuses["dropped"]:
            figures[0] += tr(", {dropped:,} dropped on purpose", dropped=dropped)
        if down_for is None:
            figures += self._speeds(elapsed)
            if replicas_down:
                figures.append(
                    plural("1 replica is down", "{count:,} replicas are down", replicas_down)
                )
        else:
            figures.append(tr("the server has been down for {time}", time=_span(down_for)))
        self._display.progress(
            f"{time.strftime('%H:%M:%S')} {headline}", joined(*figures), min(done, 1)
        )

    def _speeds(self, elapsed: float) -> list[str]:
        figures = []
        for metric, samples in self._latest:
            if samples:
                figures.append(f"{figure_name(f'{metric.name}_p50')} {median(samples):,.1f} ms")
            else:
                figures.append(f"{figure_name(metric.key)} -")
        if self._done or self._dropped_events:
            figures.append(f"{self._recent_rate(elapsed):,.0f} {self._rate.unit}")
        return figures

    def _recent_rate(self, elapsed: float) -> float:
        """The mean of a whole night would hide a slowdown in its last hour."""
        now = _Mark(elapsed, self._statuses["ok"], self._done, self._dropped_events)
        last = self._marks[-1]
        if elapsed - last.elapsed >= _RATE_SECONDS and now.successes - last.successes >= _WINDOW:
            self._marks.append(now)
        since = self._marks[0]
        event_size = self._whole_tokens / self._whole_events if self._whole_tokens else 1
        dropped = (now.dropped_events - since.dropped_events) * event_size
        return (now.done - since.done + dropped) / (elapsed - since.elapsed)


def _span(seconds: float) -> str:
    """In words, as 11:50:00 would read as a second clock time."""
    if seconds < 100:
        return tr("{seconds:.0f} s", seconds=seconds)
    return duration_words(seconds)
