"""Agents' sessions: their calls as lengths and pauses, and the script for each play of one."""

import random
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from msgspec import structs

from benchclient.options.distributions import Distribution
from benchclient.protocols.request import Request, Text
from benchclient.protocols.script import POOL_WORDS, Call, Piece, Script
from benchclient.workloads.items import Workload
from benchclient.workloads.synthetic import ENDLESS, Filler, Outline, SyntheticItems

_MARKER_WORDS = 6
_OPENER_EVERY = 8  # of the filler's words. The pool has the others.
_VOCABULARY_SAMPLE = 8192  # words, enough to meet each of the filler's


@dataclass(frozen=True, slots=True)
class Step:
    """One call of a session."""

    input_tokens: int
    output_tokens: int | None
    base: int | None = None  # the earlier call that it shares the longest opening with
    shared_tokens: int = 0
    after: Sequence[int] = ()  # the calls whose replies it waits for
    pause_s: float = 0
    agent: int = 0


@dataclass(frozen=True)
class Session:
    id: str
    steps: Sequence[Step]  # each after those that it refers to
    system_tokens: int = 0  # of a system prompt that other sessions have too
    group: int = 0  # which one

    def within(self, context: int | None, longest_prompt: int | None = None) -> "Session":
        """Up to its first call that does not fit."""

        def fits(step: Step) -> bool:
            whole = step.input_tokens + (step.output_tokens or 0)
            return whole <= (context or whole) and step.input_tokens <= (longest_prompt or whole)

        return replace(self, steps=list(takewhile(fits, self.steps)))


class SessionItems(SyntheticItems):
    """As an item, a session is its first call."""

    def __init__(
        self, size: int, session: Callable[[int], Session], filler: Filler, seed: int
    ) -> None:
        super().__init__(size, self._first_call, filler, seed)
        self.session = session

    def _first_call(self, index: int) -> Outline:
        session = self.session(index)
        return Outline(session.id, session.steps[0].input_tokens, session.steps[0].output_tokens)

    def make(self, index: int) -> Request:
        session = self.session(range(len(self))[index])
        script = self.script(replace(session, steps=session.steps[:1]), "", index)
        return structs.replace(self.heading(session), content=Text(script.text(script.calls[0])))

    def heading(self, session: Session) -> Request:
        """What its calls have in common. The few words serve to try a server that was down."""
        first = session.steps[0]
        # Sessions that only begin alike are different tasks, whose times cannot be compared.
        calls = [(one.input_tokens, one.shared_tokens, one.agent) for one in session.steps]
        system = session.system_tokens and (session.system_tokens, session.group)
        return Request(
            session.id,
            Text(self._filler.sample(_MARKER_WORDS)),
            max_tokens=first.output_tokens,
            input_tokens=first.input_tokens,
            identity=f"{self._seed} {session.id} {zlib.crc32(repr((system, calls)).encode())}",
        )

    @cached_property
    def _words(self) -> list[str]:
        return sorted(set(self._filler.sample(_VOCABULARY_SAMPLE).split()))

    def _marker(self, key: str, number: int) -> list[str]:
        """Those of neighbouring numbers differ from the very first word."""
        first = (random.Random(key).randrange(len(self._words)) + number) % len(self._words)
        rest = random.Random(f"{key} {number}").choices(self._words, k=_MARKER_WORDS - 1)
        return [self._words[first], *rest]

    def _in_words(self, tokens: int) -> int:
        """The chat template counts as the start of the first block."""
        return max(round((tokens - self._filler.overhead) / self._filler.per_word), 0)

    def script(self, session: Session, salt: str, number: int, system_seen: bool = False) -> Script:
        """Plays share only their system prompt, if their salt differs or their numbers lie at
        least a session's calls apart."""
        openers, rng = self._words[::_OPENER_EVERY], random.Random(f"{self._seed} {session.id}")
        pieces, calls = list[Piece](), list[Call]()
        branches, steps = Counter[tuple[int | None, int]](), Counter[int]()
        system, system_words = None, self._in_words(session.system_tokens)
        if system_words:
            start = random.Random(f"system {self._seed} {session.group}").randrange(POOL_WORDS)
            pieces.append(Piece(None, 0, self._marker(str(self._seed), session.group), start))
            system = 0
        for step in session.steps:
            kept, shared = self._in_words(step.shared_tokens), step.shared_tokens
            if step.base is None or kept < system_words + _MARKER_WORDS:
                base, kept, shared = system, system_words, session.system_tokens * system_seen
                opening = self._marker(salt, number + len(calls))
            else:
                base = calls[step.base].piece
                while kept <= pieces[base].kept:
                    base = pieces[base].base or 0
                opening = [openers[branches[base, kept] % len(openers)]]
                branches[base, kept] += 1
            steps[step.agent] += 1
            call = Call(
                piece=len(pieces),
                words=max(self._in_words(step.input_tokens), 1),
                input_tokens=step.input_tokens,
                shared_tokens=shared,
                max_tokens=step.output_tokens,
                after=list(step.after),
                pause_s=step.pause_s,
                agent=step.agent,
                step=steps[step.agent],
            )
            calls.append(call)
            pieces.append(Piece(base, kept, opening, rng.randrange(POOL_WORDS)))
        vocabulary = tuple(word for word in self._words if word not in openers)
        return Script(vocabulary, pieces, calls)


@dataclass(frozen=True, kw_only=True)
class Agent:
    """What synthetic sessions are drawn from."""

    system_tokens: int
    groups: int
    first_prompt: Distribution  # with the system prompt
    steps: Distribution
    reply: Distribution
    longest_reply: int | None
    tool_result: Distribution
    tool_delay: Distribution

    def session(self, number: int, seed: int) -> Session:
        rng, steps = random.Random(f"agent {seed} {number}"), list[Step]()
        tokens = max(self.first_prompt.draw(rng), self.system_tokens + 2 * _MARKER_WORDS)
        for place in range(self.steps.draw(rng)):
            reply = min(self.reply.draw(rng), self.longest_reply or ENDLESS)
            if steps:
                pause = self.tool_delay.draw_real(rng)
                step = Step(tokens, reply, place - 1, steps[-1].input_tokens, [place - 1], pause)
            else:
                step = Step(tokens, reply)
            steps.append(step)
            tokens += reply + self.tool_result.draw(rng)
        return Session(f"agent#{number}", steps, self.system_tokens, number % self.groups)


def synthetic_agents(agent: Agent, filler: Filler, seed: int) -> Workload:
    items = SessionItems(ENDLESS, lambda number: agent.session(number, seed), filler, seed)
    return Workload("agent", "agent", items, in_order=True)
