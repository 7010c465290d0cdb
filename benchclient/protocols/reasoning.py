"""Reasoning that a server has left in the content, for grading, `generate` and timing."""

import re

# What opens a model's reasoning, and what closes it. A chat template often puts the opening in
# the prompt, so that the reply has only the closing.
_MARKS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM and most others
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi
    "[THINK]": "[/THINK]",  # Magistral
    "[unused16]": "[unused17]",  # Pangu
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
# These are plain words, so only a reply that starts with them has reasoning.
_WORDED = {
    "Here is my thought process:": "Here is my response:",  # Granite
    "Here's my thought process:": "Here's my response:",
    "analysis": "assistantfinal",  # gpt-oss, where the server skips special tokens
}
_OPENING = re.compile(
    rf"\s*({'|'.join(map(re.escape, _MARKS | _WORDED))})(?:(?<!analysis)|(?=[A-Z]))"
)
_CLOSING = re.compile("|".join(map(re.escape, _MARKS.values())))
_GAP = re.compile(r"\s*(?:<\|START_RESPONSE\|>)?")
_QUOTES = ("``", '""', "''", "“”", "「」")


def split_reasoning(reply: str, first_only: bool = False) -> tuple[str, str]:
    """The reasoning and the answer. Reasoning that was opened and never closed has no answer.

    With `first_only`, any later marks are part of the answer, which may quote them.
    """
    start, end, answer = _bounds(reply)
    if not first_only:
        for opening, closing in _MARKS.items():
            opened, closed = reply.rfind(opening, answer), reply.rfind(closing, answer)
            if opened > closed:
                end = answer = len(reply)
            elif closed >= 0:
                end, answer = closed, _after_gap(reply, closed + len(closing))
    return reply[start:end].strip(), reply[answer:].removesuffix("<|END_RESPONSE|>")


def answer_start(reply: str) -> int:
    """Where the answer's first character is: 0 without reasoning, `len(reply)` with only that."""
    return _bounds(reply)[2]


def _bounds(reply: str) -> tuple[int, int, int]:
    """Where the first reasoning starts and ends, and where what follows it starts."""
    if opened := _OPENING.match(reply):
        closing = _MARKS.get(opened[1]) or _WORDED[opened[1]]
        if (end := reply.find(closing, opened.end())) >= 0:
            return opened.end(), end, _after_gap(reply, end + len(closing))
        if opened[1] in _MARKS or opened[1] == "analysis":
            return opened.end(), len(reply), len(reply)
    for opening, closing in _MARKS.items() if _CLOSING.search(reply) else ():
        if (end := reply.find(closing)) >= 0 and opening not in reply[:end]:
            after = end + len(closing)
            if reply[end - 1 : end] + reply[after : after + 1] not in _QUOTES:
                return 0, end, _after_gap(reply, after)
    return 0, 0, 0


def _after_gap(reply: str, place: int) -> int:
    return next(_GAP.finditer(reply, place)).end()
