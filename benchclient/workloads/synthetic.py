"""Prompts of a wanted length in tokens, and the tokenizer that counts them."""

import hashlib
import os
import random
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchclient.base.language import tr
from benchclient.base.text import one_line
from benchclient.errors import BadInput
from benchclient.options.distributions import Distribution
from benchclient.protocols.request import Messages, MoreWords, Request, Text
from benchclient.workloads.items import LazyItems, Workload

if TYPE_CHECKING:
    from benchclient.workloads.bulk_words import BulkWords

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)

WORDS = """
    the of and to in is that for it as with was on be by at this have from or one had not but what
    all were when we there can an your which their said if do will each about how up out them then
    she many some so these would other into has more her two like him see time could no make than
    first been its who now people my made over did down only way find use may water long little very
    after words called just where most know get through back much before go good new write our used
    me man too any day same right look think also around another came come work three word must
    because does part even place well such here take why things help put years different away again
    off went old number great tell men say small every found still between name should home big give
    air line set own under read last never us left end along while might next sound below saw
    something thought both few those always show large often together house world going want school
    important until form food keep children feet land side without boy once animal life enough four
    head above kind almost live page got earth need far hand high year mother light country father
    let night picture being study second soon story since white ever paper hard near better best
    across during today however sure knew try told young sun thing whole hear example heard several
    change answer room sea against top turned learn point city play five using usually money car
""".split()  # noqa: SIM905
_FEWEST_USABLE = 32
_SHORT_SAMPLE, _LONG_SAMPLE = 64, (256, 2048)  # words
_MANY_WORDS = 192  # from which numpy repays the cost of setting it up
_MOST_FOR_A_WORKER = 4096  # words: it reads no socket while it draws them

ENDLESS = 1 << 40


class Tokenizer:
    def __init__(self, name: str) -> None:
        """`name` is a folder, a `tokenizer.json` or a hub name."""
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the cores are the workers'
        import tokenizers

        path = _locate(name)
        try:
            loaded: Any = tokenizers.Tokenizer.from_file(str(path))
            # A file may ask for padding or truncation, which would falsify every count.
            if hasattr(loaded, "compile"):  # tokenizers 1.0
                loaded.padding = loaded.truncation = None
                loaded = loaded.compile()
            else:
                loaded.no_padding()
                loaded.no_truncation()
        except Exception as error:  # the library raises nothing narrower
            raise BadInput(
                tr(
                    "{path} is not a usable tokenizer: {error}",
                    path=path,
                    error=one_line(str(error)),
                )
            ) from None
        self._tokenizer = loaded

    def encode(self, text: str, *, special_tokens: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=special_tokens).ids)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))


def _locate(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "tokenizer.json").is_file():
            raise BadInput(tr("{path} holds no tokenizer.json.", path=path))
        return path / "tokenizer.json"
    if path.is_file():
        return path
    if not _HUB_NAME.fullmatch(name) or name.endswith(".json"):
        raise BadInput(tr("The tokenizer {name} does not exist.", name=name))
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # its errors share no base across versions
        raise BadInput(
            tr(
                "The tokenizer {name} is not on this machine and could not be downloaded "
                "({error}). Offline, give the folder that holds tokenizer.json.",
                name=name,
                error=one_line(str(error), 160),
            )
        ) from None


class Filler:
    """Takes a text of n words to be `per_word * n + overhead` tokens."""

    salted_words = 6
    digest: str | None = None  # of the real text that it cuts from

    def __init__(self, tokenizer: Tokenizer | None = None) -> None:
        self._words, self.per_word, self.overhead = WORDS, 1.0, 0.0
        self._exact = False
        if tokenizer:
            single = [word for word in WORDS if _is_one_token(word, tokenizer)]
            self._words = single if len(single) >= _FEWEST_USABLE else WORDS
            counts = [
                (n, len(tokenizer.encode(self.sample(n), special_tokens=True))) for n in (64, 2048)
            ]
            self.calibrate(*counts)
            self._exact = self.per_word == 1

    def calibrate(self, short: tuple[int, int], long: tuple[int, int]) -> bool:
        """From two texts' words and tokens. False if the counts cannot be believed."""
        per_word = (long[1] - short[1]) / (long[0] - short[0])
        # A server that disagrees with an exact tokenizer is shown as disagreeing, not followed.
        if not 0.1 < per_word < 20 or (self._exact and per_word != 1):
            return False
        self.per_word, self.overhead = per_word, short[1] - per_word * short[0]
        return True

    def sample_sizes(self, typical: int, limit: int | None) -> tuple[int, int]:
        """The words of the two texts that calibrate it, for a server with that limit of tokens."""
        long = min(max(typical, _LONG_SAMPLE[0]), _LONG_SAMPLE[1])
        long = max(min(long, limit // 2) if limit else long, 4)
        return min(_SHORT_SAMPLE, long // 4), long

    def sample(self, words: int) -> str:
        return self._random_text(f"sample {words}", words)

    def words_for(self, tokens: int) -> int:
        return max(round((tokens - self.overhead) / self.per_word), 1)

    def text(self, tokens: int, own_key: str, shared: Iterable[tuple[str, int]] = ()) -> str:
        """`shared` are the parts that come first, by key and tokens. A key fixes a part's words."""
        wanted = self.words_for(tokens)
        parts = []
        for key, size in shared:
            if count := min(round(size / self.per_word), wanted):
                parts.append(self._part(key, count))
                wanted -= count
        if wanted:
            parts.append(self._own_part(own_key, wanted, follows_shared=bool(parts)))
        return " ".join(parts)

    def salted(self, text: str, salt: str, number: int, after: int = 0) -> str:
        """The same length, with words of its own after that many tokens, from the very first."""
        start, count = round(after / self.per_word), self.salted_words
        words = text.split(" ", start + count)
        # Seeding a generator would take longer than all the rest.
        drawn = hashlib.sha256(f"{salt} {number}".encode()).digest()[: count - 1]
        size = len(self._words)
        own = [self._words[place % size] for place in (int(salt, 16) + number, *drawn)]
        words[start : start + count] = own[: max(len(words) - start, 0)]
        return " ".join(words)

    def _part(self, key: str, words: int) -> str:
        return self._random_text(key, words)

    def _own_part(self, key: str, words: int, follows_shared: bool) -> str:
        return self._part(key, words)

    def _draw(self, key: str, count: int) -> list[str]:
        return random.Random(key).choices(self._words, k=count)

    def _random_text(self, key: str, count: int) -> str:
        if count < _MANY_WORDS:
            return " ".join(self._draw(key, count))
        return self._bulk.text(key, count)

    @cached_property
    def _bulk(self) -> "BulkWords":
        from benchclient.workloads.bulk_words import BulkWords  # numpy is slow to import

        return BulkWords(self._words)


def _is_one_token(word: str, tokenizer: Tokenizer) -> bool:
    """Both at the start of a text and after a space."""
    return len(tokenizer.encode(word)) == 1 and len(tokenizer.encode(f"{word} {word}")) == 2


@dataclass(frozen=True, slots=True)
class Outline:
    """All that is known of a prompt before its words are drawn."""

    id: str
    input_tokens: int
    output_tokens: int | None = None
    shared: Sequence[tuple[str, int]] = ()  # see Filler.text
    due_s: float | None = None
    later_turns: Sequence[int] = ()  # of a chat: the tokens of each later message


class SyntheticItems(LazyItems):
    def __init__(
        self, size: int, outline: Callable[[int], Outline], filler: Filler, seed: int
    ) -> None:
        self._size, self.outline, self._filler, self._seed = size, outline, filler, seed

    def __len__(self) -> int:
        return self._size

    def make(self, index: int) -> Request:
        outline, seed = self.outline(range(self._size)[index]), self._seed
        shared = [(f"{seed} {key}", size) for key, size in outline.shared]
        later = (
            Text(self._filler.text(tokens, f"{seed} {outline.id} {turn}"))
            for turn, tokens in enumerate(outline.later_turns)
        )
        text = self._filler.text(outline.input_tokens, f"{seed} {outline.id}", shared)
        return self._request(outline, text, shared, tuple(one.messages for one in later))

    def begun(self, index: int) -> tuple[Request, MoreWords | None]:
        """Where it pays, only an opening for the salt to replace, and how to draw the rest."""
        outline, filler = self.outline(index), self._filler
        words = filler.words_for(outline.input_tokens)
        if outline.shared or outline.later_turns or not _MANY_WORDS <= words <= _MOST_FOR_A_WORKER:
            return self.make(index), None
        opening = " ".join(WORDS[: filler.salted_words])
        return self._request(outline, opening, [], ()), MoreWords(
            f"{self._seed} {outline.id}", words
        )

    def _request(
        self, outline: Outline, text: str, shared: list[tuple[str, int]], turns: Sequence[Messages]
    ) -> Request:
        # The words depend on the tokenizer and the calibration; runs must pair regardless.
        identity = f"{self._seed} {outline.id} {outline.input_tokens} {shared}"
        return Request(
            outline.id,
            Text(text),
            turns=turns,
            max_tokens=outline.output_tokens,
            input_tokens=outline.input_tokens,
            identity=identity + (self._filler.digest or ""),
        )


def synthetic(
    lengths: Distribution,
    turns: Distribution | None,
    prefix_tokens: int,
    groups: int,
    filler: Filler,
    seed: int,
) -> Workload:
    def outline(number: int) -> Outline:
        key, later = f"input {seed} {number}", []
        if turns:
            rng = random.Random(key)
            tokens, count = lengths.draw(rng), turns.draw(rng)
            # Like a system prompt, the prefix comes once in a chat.
            later = [max(lengths.draw(rng) - prefix_tokens, 1) for _ in range(count - 1)]
        else:
            tokens = lengths.draw_for(key)
        shared = [(f"group {number % groups}", prefix_tokens)] if prefix_tokens else []
        return Outline(f"synthetic#{number}", tokens, shared=shared, later_turns=later)

    items = SyntheticItems(ENDLESS, outline, filler, seed)
    chat = tr("A chat of several --turns") if turns and turns.most > 1 else None
    return Workload("synthetic", "synthetic", items, first_conversation=chat, in_order=True)
