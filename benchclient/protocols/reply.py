"""What the events of one reply add up to: its text, its token times and its counts."""

import re
from array import array
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, groupby

from msgspec import Struct, field

from benchclient.base.language import Phrase, phrase
from benchclient.protocols.base import (
    Event,
    OwnFigures,
    Place,
    ServerTimes,
    ToolPiece,
    whole_characters,
)
from benchclient.protocols.reasoning import answer_start

_PROOF_OF_CUMULATIVE = 3  # strict extensions; `1` then `10` may well be two deltas
_PARTS_OF_CHARACTER = 3  # empty events in a row, before the one with a character's last byte
_BYTES_A_TOKEN = 8  # more than any language has on average

_USUAL_REASONS = {
    **dict.fromkeys(("eos", "end_turn", "complete"), "stop"),
    **dict.fromkeys(("max_tokens", "max_length", "model_length", "token_limit"), "length"),
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    **dict.fromkeys(("", "null", "not_finished")),
}
# A reason that is neither this nor a known good one leaves the reply ok, and the run warns of it.
_FAILED_REASON = re.compile(
    "abort|cancel|error|exception|fail|insufficient|interrupt|invalid|malformed|overload|"
    "preempt|time.?(?:out|limit)|timed.out"
)
_numbers = partial(array, "q")


class JoinedText(Struct, gc=False):
    """Joins deltas, and recognises a server that sends all the text so far in every event."""

    _joined: bytearray = bytearray()
    # While each piece starts with the one before, the last and the lengths stand for all.
    _last: str = ""
    _lengths: list[int] | None = []

    def add(self, piece: str) -> None:
        if self._lengths is not None:
            if piece.startswith(self._last):
                self._last = piece
                self._lengths.append(len(piece))
                return
            piece, self._lengths = self._as_deltas(self._lengths) + piece, None
        self._joined += piece.encode("utf-8", "surrogatepass")

    def extend(self, pieces: list[str]) -> None:
        for piece in pieces if self._lengths is not None else ["".join(pieces)]:
            self.add(piece)

    def _as_deltas(self, lengths: list[int]) -> str:
        return "".join([self._last[:length] for length in lengths])

    def is_cumulative(self, presumed: bool) -> bool:
        """`presumed` decides where the pieces could be either, as `-`, `--` and `---` could."""
        if self._lengths is None or len(self._lengths) <= _PROOF_OF_CUMULATIVE:
            return presumed and self._lengths is not None
        grew = len(set(self._lengths)) > _PROOF_OF_CUMULATIVE
        return presumed or (grew and len(set(self._last.strip())) > 1)

    def value(self, presumed_cumulative: bool) -> str:
        if self._lengths is None:
            text = self._joined.decode("utf-8", "surrogatepass")
        elif len(self._lengths) < 2 or self.is_cumulative(presumed_cumulative):
            text = self._last
        else:
            text = self._as_deltas(self._lengths)
        return whole_characters(text)


class Reply(Struct, gc=False):
    """Times are the stamps given to `add`: nanoseconds on the monotonic clock.

    `cumulative` is how this server's last reply came. Up to `silent_tokens` token events, an empty
    one is known to be a special token, and elsewhere it may only keep the connection open.
    """

    cumulative: bool = False
    silent_tokens: int = 0

    stamps: "array[int]" = field(default_factory=_numbers)  # one for each token event
    _characters: "array[int]" = field(default_factory=_numbers)  # of content, in each of those
    _sizes: list[int] = []  # their tokens, where the server says
    _empty: list[int] = []  # the places of those that showed nothing
    _before_empty: int = 0
    _other_output: int = 0
    _first_reasoning: int = 0
    last_event: int | None = None
    finished: int | None = None
    finish_reason: str | None = None
    starts_with_finish: bool = False
    generated: bool = False  # something other than text, such as a tool call
    tool_call: bool = False
    tool_pieces: list[ToolPiece] = []
    done: bool = False
    settled: bool = False  # the verdict is known, though the body may not have ended
    error: Phrase | str | None = None
    total: int | None = None
    counts_up: bool = False  # the total comes with the tokens, and not only at the end
    input_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    choices: int = 1
    model: str | None = None
    token_ids: "array[int]" = field(default_factory=_numbers)
    server: ServerTimes | None = None
    own_figures: OwnFigures | None = None
    logprobs: list[Place] = []
    vectors: list[Sequence[float]] = []
    _reasoning: JoinedText = field(default_factory=JoinedText)
    _text: JoinedText = field(default_factory=JoinedText)
    _full_text: str | None = None

    def add_text(self, text: str, stamp: int) -> None:
        """The usual event, which holds some text and nothing else."""
        self.last_event = stamp
        self.stamps.append(stamp)
        self._characters.append(len(text))
        self._text.add(text)

    def add_texts(self, texts: list[str], stamps: list[int]) -> None:
        self.last_event = stamps[-1]
        self.stamps.fromlist(stamps)
        self._characters.fromlist(list(map(len, texts)))
        self._text.extend(texts)

    def add(self, event: Event, stamp: int) -> None:
        self.last_event = stamp
        if event.finish is not None:
            event.finish, failure = _read_finish_reason(event.finish)
            event.error = failure if event.error is None else event.error
        if event.error is not None:
            self.error, self.settled = self.error or event.error, True
            self.finish_reason = event.finish or self.finish_reason
            return
        if event.choices > self.choices:
            self.choices = event.choices
        if event.other_choice:
            self._other_output = stamp
            if event.finish and event.total and not self.counts_up:  # the usage of them all
                self.total, self.input_tokens = event.total, event.input_tokens
            return
        size = self._size(event)
        shows = bool(event.text or size or event.reasoning or event.generated or event.tool_call)
        if shows or self._may_be_token(event):
            self._add_token_event(event, stamp, size, shows)
        if event.finish is not None and self.finished is None:
            self.finished, self.finish_reason = stamp, event.finish
            self.starts_with_finish = len(self.stamps) == shows
        if event.done:
            self.done = self.settled = True
        self._keep_facts(event)

    def _size(self, event: Event) -> int | None:
        """How many tokens the event holds, if the server says."""
        if event.total is not None and not event.counts_only and self.finished is None:
            # A count that first appears on the finish event is the whole reply's.
            self.counts_up = self.counts_up or event.finish is None
            if self.counts_up:
                return max(event.total - (self.total or 0), 0)
        return len(event.token_ids) if event.token_ids else None

    def _may_be_token(self, event: Event) -> bool:
        """Empty text can be part of a character, or a special token."""
        if event.text is None or not self.stamps or self.finished is not None:
            return False
        # A running count that stands still says that the empty text is nothing.
        return event.finish is None and event.total is None

    def _add_token_event(self, event: Event, stamp: int, size: int | None, shows: bool) -> None:
        if not shows and len(self.stamps) >= self.silent_tokens:
            self._before_empty = self.last_output
            self._empty.append(len(self.stamps))
        self.stamps.append(stamp)
        self._characters.append(len(event.text or ""))
        if size is not None:
            self._sizes.append(size)
        if event.text:
            self._text.add(event.text)
        if event.reasoning:
            self._reasoning.add(event.reasoning)
            if len(self.stamps) == 1:
                self._first_reasoning = len(event.reasoning)
        self.tool_call = self.tool_call or event.tool_call
        if event.tool_call or (event.generated and event.full_text is None):
            self.generated = True

    def _keep_facts(self, event: Event) -> None:
        if event.total is not None:
            self.total = event.total
        self.input_tokens = event.input_tokens or self.input_tokens  # a gateway's 0 is no count
        if event.cached_tokens is not None:
            self.cached_tokens = event.cached_tokens
        self.reasoning_tokens = event.reasoning_tokens or self.reasoning_tokens
        self.model = self.model or event.model
        if event.full_text is not None:
            self._full_text = event.full_text
        if event.token_ids:
            self.token_ids.extend(event.token_ids)
        if event.tool_pieces:
            self.tool_pieces += event.tool_pieces
        if event.logprobs:
            self.logprobs += event.logprobs
        if event.vectors:
            self.vectors = event.vectors
        if event.own_figures is not None:
            self.own_figures = event.own_figures
        if event.server is not None:
            kept = self.server = self.server or ServerTimes()
            if kept.prefill_ms is None:
                kept.prefill_ms = event.server.prefill_ms
            kept.decode_ms += event.server.decode_ms
            kept.queue_us += event.server.queue_us
            kept.batch_sizes += event.server.batch_sizes

    @property
    def text(self) -> str:
        if self._full_text is not None:
            return whole_characters(self._full_text)
        return self._text.value(self.cumulative)

    @property
    def reasoning(self) -> str:
        return self._reasoning.value(self.cumulative)

    @property
    def is_cumulative(self) -> bool:
        return self._text.is_cumulative(self.cumulative)

    @property
    def has_end_marker(self) -> bool:
        return self.done or self.finished is not None

    @property
    def last_output(self) -> int:
        """When an event last showed generation, or 0. Empty events must not hold off a timeout."""
        if self._empty and self._empty[-1] == len(self.stamps) - 1:
            return max(self._before_empty, self._other_output)
        return max(self.stamps[-1] if self.stamps else 0, self._other_output)

    @property
    def server_count(self) -> int | None:
        # Some gateways fill in a usage of zero. Beside generated text, that is no count.
        return self.total or len(self.token_ids) or (None if self.stamps else self.total)

    def contradicts(self, count: int, size: int, limit: int | None) -> bool:
        """Whether these events, with `size` bytes of text, cannot be `count` tokens."""
        thought = self.reasoning_tokens or 0
        hidden = 0 < thought < count and not (self.reasoning or answer_start(self.text))
        shown = count - thought if hidden else count
        # A gateway may cut a token into several events, but that does not make the text longer.
        if len(self.stamps) - len(self._empty) > 1.5 * shown + 2:
            return self.tool_call or size > _BYTES_A_TOKEN * shown
        if limit is None or self.tool_call or self.choices > 1 or len(self.stamps) < 2:
            return False  # the events would be no better a count
        # Only special tokens have less than a byte, and only the limit bounds how many they are.
        return count - thought > max(limit + 1, size + len(self.stamps))

    def token_stamps(self, count: int | None) -> list[int]:
        """Without the empty events that cannot be among its `count` tokens, as they hide stalls."""
        stamps = self.stamps.tolist()
        if not self._empty or (count or 0) - (self.reasoning_tokens or 0) >= len(stamps):
            return stamps
        runs = groupby(enumerate(self._empty), key=lambda pair: pair[1] - pair[0])
        places = ([place for _, place in run] for _, run in runs)
        idle = {place for run in places if len(run) > _PARTS_OF_CHARACTER for place in run}
        if count and count < len(stamps) - len(idle):
            idle = set(self._empty)
        return [stamp for place, stamp in enumerate(stamps) if place not in idle]

    @property
    def event_tokens(self) -> list[int]:
        """The tokens in each token event, if the server said so for all and its count kept up."""
        sizes = self._sizes
        return sizes if len(sizes) == len(self.stamps) >= 2 * sizes.count(0) else []

    @property
    def first_characters(self) -> int:
        return self._characters[0] + self._first_reasoning

    def first_answer(self, text: str, reasoned_apart: bool) -> int | None:
        """When the answer began, if reasoning came first: in a field of its own, or in `text`."""
        start = 0 if reasoned_apart else answer_start(text)
        if start == len(text) or not (start or reasoned_apart):
            return None
        ends = self._characters if self.is_cumulative else accumulate(self._characters)
        return next((at for at, end in zip(self.stamps, ends, strict=True) if end > start), None)


def means_failure(finish_reason: str) -> bool:
    return bool(_FAILED_REASON.search(finish_reason.lower()))


@lru_cache(maxsize=8)
def _read_finish_reason(given: str) -> tuple[str | None, Phrase | None]:
    """The reason's usual name, and an error if it means a failure."""
    reason = whole_characters(given)[:100]
    name = _USUAL_REASONS.get(reason.lower(), reason.lower())
    if means_failure(reason):
        return name, phrase("the server ended the reply with reason '{reason}'", reason=reason)
    return name, None
