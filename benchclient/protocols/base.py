"""What a wire protocol is: a way to build a request, and a way to turn a frame into an event."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from benchclient.base.language import Phrase, phrase
from benchclient.protocols.framers import Framer
from benchclient.protocols.request import LIMIT_KEYS, Recorded, Request, Text

T = TypeVar("T")
Body = dict[str, Any]
# A number outside these makes its event unreadable, where it would wreck every total.
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
Time = Annotated[float, msgspec.Meta(gt=-1e12, lt=1e12)]
# A token, its logprob, and the likeliest tokens there with theirs, the likeliest first.
Place = tuple[str, float | None, list[tuple[str, float]]]


class Guide(msgspec.Struct, frozen=True):
    """Structured output: the form that every reply must have."""

    kind: Literal["schema", "json", "regex", "choice"]
    value: Any = None  # the schema, the pattern or the list of choices

    def as_regex(self) -> str:
        return "|".join(map(re.escape, self.value)) if self.kind == "choice" else str(self.value)


NO_MESSAGE = phrase("(no message)")
ALL_GUIDES = ("schema", "json", "regex", "choice")


class Generation(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that all requests of a run share. None leaves one to the server."""

    model: str | None = None
    stream: bool = True
    ignore_eos: bool = False
    sampling: Body = {}  # the sampling options that were given, by their names
    max_tokens_key: str | None = None
    extra_body: Body = {}
    guide: Guide | None = None
    logprobs: int | None = None  # how many of the likeliest tokens to ask for
    version: str | None = None  # the engine's
    engine: str | None = None  # which server this is, for routes that differ between servers


class ServerTimes(msgspec.Struct, omit_defaults=True, gc=False):
    """What the server says of its own work, for one event or for a whole reply."""

    prefill_ms: float | None = None  # queueing included
    decode_ms: list[float] = []
    queue_us: list[float] = []  # a value a step; the first is the wait before prefill
    batch_sizes: list[int] = []


class Drafts(NamedTuple):
    """Of speculative decoding."""

    tokens: int
    accepted: int
    steps: int


class OwnFigures(msgspec.Struct, gc=False):
    """What the server says of a whole reply, where it gives no times of single steps."""

    queue_ms: float | None = None
    prefill_ms: float | None = None  # after the queue
    decode_ms: float | None = None
    drafts: Drafts | None = None


class ToolPiece(msgspec.Struct, gc=False):
    """A part of one tool call. The pieces of a call share an index, and their arguments join."""

    index: int | None = None
    id: str | None = None
    name: str | None = None
    arguments: str | None = None  # a delta of the JSON text


class Event(msgspec.Struct, gc=False):
    """One frame's meaning, the same for every protocol."""

    text: str | None = None  # a delta; "" can be part of a character, None is no text field
    finish: str | None = None  # the finish reason, which is an end marker
    total: int | None = None  # the server's count of output tokens so far
    reasoning: str | None = None
    generated: bool = False  # shows generation without text, as a vector does
    tool_call: bool = False  # set it with `tool_pieces`, where they show generation
    tool_pieces: list[ToolPiece] | None = None
    token_ids: list[int] | None = None
    full_text: str | None = None  # replaces all deltas so far
    input_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None  # of the total
    model: str | None = None
    choices: int = 1  # as far as is known
    other_choice: bool = False  # only the first choice is timed and kept
    done: bool = False  # nothing follows; also an end marker
    counts_only: bool = False  # its total sums up the reply, and is not a running count
    error: Phrase | str | None = None  # our words, or the server's
    server: ServerTimes | None = None
    own_figures: OwnFigures | None = None
    logprobs: list[Place] | None = None
    vectors: list[Sequence[float]] | None = None  # in the order of the inputs


# A frame that holds some text and nothing else, as nearly all do, may be returned as that text.
# Later frames that differ from it only in their text may then be taken as text, and not decoded.
Decode = Callable[[bytes], Event | str]


_JSON_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "*/*",
    "Accept-Encoding": "identity",  # a front end that compresses also buffers
}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    route: Callable[[Generation], str]
    route_pattern: str  # recognises a `--url` that ends in the whole route
    body: Callable[[Generation, Request], Body]
    framer: Callable[[], Framer]
    decoder: Callable[[Generation, Request], Decode]
    # Raises BadInput for a value out of the route's range, and yields notes on flags it ignores.
    check: Callable[[Generation], Iterable[Phrase]] = lambda generation: ()
    # Given where `body` translates a row's settings: the chat route's keys that it leaves out.
    lacks: Callable[[Generation], Collection[str]] | None = None

    kind: str = "generation"  # of its requests, which decides the metrics that they have
    transport: Literal["http", "grpc"] = "http"
    api_headers: Mapping[str, str] = field(default_factory=dict)  # for its other routes too
    key_header: str | None = None  # takes the API key, beside `Authorization`
    headers: Mapping[str, str] = field(default_factory=_JSON_HEADERS.copy)
    engines: tuple[str, ...] = ()  # those known to serve it
    marks_end: bool = True  # if not, a body that ends cleanly is a whole reply

    needs_limit: bool = False  # of a reply's tokens
    takes_messages: bool = False
    takes_adapters: bool = False
    gives_logprobs: bool = False
    takes_ignore_eos: Callable[[str | None], bool] = lambda engine: True
    guides: tuple[str, ...] = ()  # the kinds of structured output that it can ask for
    token_route: str | None = None  # the route for prompts of token ids, where there is one

    @property
    def generates(self) -> bool:
        return self.kind == "generation"

    def encode(self, generation: Generation, request: Request) -> bytes:
        if request.unguided:
            generation = msgspec.structs.replace(generation, guide=None)
        if request.recorded:
            return msgspec.json.encode(self._replayed(generation, request, request.recorded))
        body = self.body(generation, request)
        if request.fields and not self.lacks:
            # On a route with `parameters`, that is where settings go.
            body.get("parameters", body).update(request.fields)
        return msgspec.json.encode(merge(body, generation.extra_body))

    def _replayed(self, generation: Generation, request: Request, recorded: Recorded) -> Body:
        """A logged body, with what the flags ask for and what measuring needs."""
        body = request.recorded_body(recorded)
        has_limit = any(body.get(key) for key in LIMIT_KEYS)
        empty = Request(request.id, Text(""))
        limited = msgspec.structs.replace(
            empty, max_tokens=None if has_limit else request.max_tokens
        )
        # The flags' keys, in this route's spelling, are those that a run without flags lacks.
        plain = self.body(Generation(model=generation.model, engine=generation.engine), empty)
        flagged = self.body(generation, limited)
        merge(body, {key: value for key, value in flagged.items() if plain.get(key) != value})
        if body.get("stream") is None:
            body["stream"] = True
        if not generation.extra_body.get("stream", body["stream"]):
            if not generation.stream or "stream" in generation.extra_body:
                body.pop("stream_options", None)  # servers refuse it with a whole reply
        elif "stream_options" in plain and isinstance(
            own := body.get("stream_options") or {}, dict
        ):
            body["stream_options"] = plain["stream_options"] | own
        return merge(body, generation.extra_body)


def merge(body: Body, extra: Body) -> Body:
    """Lays `extra` over `body`, table by table. A null removes the key."""
    for key, value in extra.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict) and isinstance(body.get(key), dict):
            merge(body[key], value)
        else:
            body[key] = value
    return body


def present(**values: Any) -> Body:
    return {key: value for key, value in values.items() if value is not None}


class JsonReader(Generic[T]):
    """Decodes frames into one type, and raises ValueError for a frame that is not such JSON."""

    def __init__(self, shape: type[T]) -> None:
        self._shape, self._decode = shape, msgspec.json.Decoder(shape).decode

    def read(self, frame: bytes) -> T:
        try:
            return self._decode(frame)
        except (ValueError, msgspec.DecodeError, RecursionError):
            return self._read_loosely(frame)

    def _read_loosely(self, frame: bytes) -> T:
        """Servers also send NaN, half a surrogate pair, half a character, or a wrapping array."""
        try:
            value = json.loads(frame.decode(errors="replace"), parse_constant=lambda _: None)
            if isinstance(value, list) and len(value) == 1:
                value = value[0]
            return msgspec.convert(value or {}, self._shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None


def whole_characters(text: str) -> str:
    """Joins surrogates that came in two events. One that is left alone becomes `?`."""
    if text.isascii():
        return text
    joined = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    return joined.encode(errors="replace").decode()


def error_words(error: object) -> str:
    """The message in an error value, whichever of the usual shapes it has."""
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                return error_words(error[key])
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
