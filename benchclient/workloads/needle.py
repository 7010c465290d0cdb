"""Long prompts that each hide one number at a known depth. See docs/long-context.md."""

import random
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

from benchclient.options.distributions import Distribution
from benchclient.protocols.reasoning import split_reasoning
from benchclient.protocols.request import Request, Text
from benchclient.workloads.answers import narrow
from benchclient.workloads.items import Grade, Workload
from benchclient.workloads.synthetic import ENDLESS, Filler, Outline, SyntheticItems, Tokenizer

SHORTEST = 128  # tokens: the question and the needle take about half of that
# The ends and the middle go first, so that even a few requests show where a prompt is cut.
_DEPTHS = (0.0, 1.0, 0.5, 0.2, 0.8, 0.3, 0.7, 0.1, 0.9, 0.4, 0.6)
_ROUNDS = 2  # of the whole grid, by default
_BANDS, _DRAWS = 4, 2048  # of a distribution of lengths
_NUMBER = re.compile(r"(?<![0-9])[0-9](?:,? ?[0-9]){6}(?![0-9])")
_STATED = re.compile(r"(?:magic number[a-z ]{1,20}?is|神秘数字是)[ :*]{0,4}([0-9]{1,20})[ .*。]")


@dataclass(frozen=True)
class Wording:
    # The question stands at both ends, so that it survives a cut of either.
    opening: str
    needle: str
    closing: str
    parts: tuple[str, str, str]  # a sentence takes one of each: when, who and what
    space: str  # between words. Chinese has none, and each character counts as a word.
    usual_tokens: tuple[float, float]  # for a word and for the rest, until something counts them


WORDINGS = {
    "needle": Wording(
        "Read the text below, and then answer this question: What is the magic number?",
        "The magic number is {}.",
        "What is the magic number? Answer with only the number from the text.",
        (
            "At dawn,|Before noon,|After the rain,|Last winter,|On market day,|Toward evening,|"
            "In early spring,|Late that night,|After lunch,|During the harvest,|The next morning,|"
            "As usual,",
            "the baker|an old sailor|the teacher|a young farmer|the doctor|our neighbor|the miller|"
            "a tired driver|the painter|her brother|the gardener|a quiet student",
            "walked along the river.|repaired the wooden gate.|carried apples to town.|"
            "opened the kitchen window.|wrote a long letter.|watched the boats come in.|"
            "swept the stone steps.|planted beans by the wall.|made a pot of tea.|"
            "climbed the green hill.|fed the horses.|waited under the bridge.",
        ),
        " ",
        (1.22, 60),
    ),
    "needle-zh": Wording(
        "请阅读下面的文章，然后回答问题：神秘数字是多少？",
        "神秘数字是{}。",
        "神秘数字是多少？请只回答文中的那个数字。",
        (
            "清晨，|中午之前，|雨停以后，|去年冬天，|赶集那天，|傍晚，|初春时节，|深夜，|午饭过后，|"
            "秋收的时候，|次日早上，|和往常一样，",
            "面包师|老船长|王老师|年轻的农民|医生|邻居|木匠|司机|画家|她的哥哥|园丁|那个学生",
            "沿着河边散步。|修好了木门。|把苹果运到城里。|打开了厨房的窗户。|写了封长信。|"
            "看着渔船靠岸。|打扫了石阶。|在墙边种下豆子。|泡了壶热茶。|爬上了山坡。|给马添了草料。|"
            "站在桥下等人。",
        ),
        "",
        (0.78, 55),
    ),
}


class Haystack(Filler):
    """Sentences in rounds that each use every part once, and so have the same count of tokens.

    One round is then enough to calibrate any length, and is too short for a server to cut.
    """

    def __init__(self, wording: Wording, tokenizer: Tokenizer | None = None) -> None:
        super().__init__()
        self._wording = wording
        self._parts = [
            [part.split() if wording.space else list(part) for part in parts.split("|")]
            for parts in wording.parts
        ]
        self._sample_sizes = 0, sum(len(part) for parts in self._parts for part in parts)
        self.per_word, self.overhead = wording.usual_tokens
        if tokenizer:
            texts = ((size, self.sample(size)) for size in self._sample_sizes)
            self.calibrate(*((n, len(tokenizer.encode(t, special_tokens=True))) for n, t in texts))

    def sample_sizes(self, typical: int, limit: int | None) -> tuple[int, int]:
        return self._sample_sizes

    def sample(self, words: int) -> str:
        return self._prompt(words, "sample", "5820417", 0)

    def hiding(self, number: str, depth: float, tokens: int, key: str) -> str:
        words = max(round((tokens - self.overhead) / self.per_word), 0)
        return self._prompt(words, key, number, depth)

    def salted(self, text: str, salt: str, number: int, after: int = 0) -> str:
        """A few tokens longer: no word of the question can be spared."""
        mark = random.Random(f"{salt} {number}").choices(string.ascii_lowercase, k=6)
        return f"{''.join(mark)}\n{text}"

    def _prompt(self, words: int, key: str, number: str, depth: float) -> str:
        wording, rng, sentences = self._wording, random.Random(key), list[str]()
        while words:
            shuffled = (rng.sample(parts, len(parts)) for parts in self._parts)
            for when, who, what in zip(*shuffled, strict=True):
                if words:
                    sentence = (when + who + what)[-words:]  # the last may lack its opening
                    sentences.append(wording.space.join(sentence))
                    words -= len(sentence)
        sentences.insert(round(depth * len(sentences)), wording.needle.format(number))
        return f"{wording.opening}\n\n{wording.space.join(sentences)}\n\n{wording.closing}"


class NeedleItems(SyntheticItems):
    """Every length at one depth, then at the next. A row of the grid has the lengths to draw on."""

    def __init__(self, rows: Sequence[Sequence[int]], haystack: Haystack, seed: int) -> None:
        def outline(index: int) -> Outline:
            tokens = random.Random(f"input {seed} {index}").choice(rows[index % len(rows)])
            return Outline(f"needle#{index}", tokens)

        super().__init__(ENDLESS, outline, haystack, seed)
        self._rows, self._haystack = len(rows), haystack

    def make(self, index: int) -> Request:
        outline, depth = self.outline(index), _DEPTHS[index // self._rows % len(_DEPTHS)]
        tokens = outline.input_tokens
        # Not the words, which depend on the calibration: runs on two servers must pair.
        key = f"{self._haystack.sample(0)} {self._seed} {outline.id} {tokens} {depth}"
        number = str(random.Random(f"number {key}").randrange(10**6, 10**7))
        text = Text(self._haystack.hiding(number, depth, tokens, key))
        return Request(
            outline.id, text, answer=number, input_tokens=tokens, depth=depth, identity=key
        )


def bands_of(lengths: Distribution) -> list[list[int]]:
    """Its quarters. Drawing from each in turn fills the grid, which plain chance would not."""
    rng, size = random.Random(0), _DRAWS // _BANDS
    drawn = sorted(max(lengths.draw(rng), SHORTEST) for _ in range(_DRAWS))
    return [drawn[start : start + size] for start in range(0, _DRAWS, size)]


def needles(name: str, rows: Sequence[Sequence[int]], haystack: Haystack, seed: int) -> Workload:
    items, requests = NeedleItems(rows, haystack, seed), len(rows) * len(_DEPTHS) * _ROUNDS
    return Workload(name, name, items, grade=_grade, requests=requests, in_order=True)


def _grade(item: Request, reply: str, cut: bool = False, reasoned: bool = False) -> Grade:
    """The number cannot be guessed, so it counts wherever it stands after the reasoning."""
    _, answer = split_reasoning(reply)
    answer = narrow(answer)
    given = [re.sub("[, ]", "", found) for found in _NUMBER.findall(answer)]
    if item.answer in given:
        return Grade(item.answer, True)
    # A weak model states a wrong number and runs on to its limit. That is no reply cut off.
    return Grade(next(iter(_STATED.findall(answer) or given), None), False)
