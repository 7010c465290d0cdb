"""What successful replies show of how they were made and delivered, counted for the checks."""

import re
from array import array
from collections import Counter

from msgspec.structs import replace

from benchclient.store.record import GOOD_FINISHES, SAME_BURST_MS, Record, is_too_short_for

_EXAMPLES = 5
_DISTINCT_TEXTS = 50
_PLAIN_REPLIES, _PLAIN_GAPS, _FEWEST_GAPS = 1000, 300_000, 8

# A worker that is a few ms late merges events too, but leaves no such pause between bursts.
_PAUSE_MS = 10.0
_TELLING_BURST = 4  # events; fewer may be a last token that is sent with the one before it
_LONG_OPENING = 2.5  # times the text of a later event
_BYTES_A_TOKEN = 10  # on average; tokenizers reach about 5, in English as in Chinese
_CHARACTERS_A_TOKEN, _TELLING_PROMPT = 16, 400  # of a prompt, where indentation packs well


def count_text(seen: Counter[str], text: str) -> None:
    """A server's texts can all differ, so only so many are told apart."""
    seen[text if len(seen) < _DISTINCT_TEXTS or text in seen else next(iter(seen))] += 1


class Replies:
    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts
        self.degenerate_items: list[str] = []
        self.garbled_items: list[str] = []
        self.garbled_signs: Counter[str] = Counter()
        self.garbled_places = array("q")  # among the successful replies
        self.invalid_calls: Counter[str] = Counter()  # by reason
        self.invalid_call_items: list[str] = []
        self.odd_finishes: Counter[str] = Counter()
        self.other_models: Counter[str] = Counter()  # that replies name
        self.plain: list[Record] = []  # the first whose events can show the server's steps
        self._outputs = self._plain_gaps = 0

    def add_input(self, record: Record) -> None:
        counts = self.counts
        counts[f"input_from_{record.input_source}"] += 1
        if record.cached_tokens is not None:
            counts["cached_tokens"] += record.cached_tokens
            counts["cache_reports"] += 1
        if record.input_source == "server" and record.prompt_characters > max(
            _CHARACTERS_A_TOKEN * (record.input_tokens or 0), _TELLING_PROMPT
        ):
            counts["input_too_few"] += 1
        if record.served_model:
            count_text(self.other_models, record.served_model)

    def add_output(self, record: Record) -> None:
        counts = self.counts
        counts[f"output_from_{record.output_source}"] += 1
        if record.empty:
            counts["empty"] += 1
        elif not (record.logprobs and any(place.likeliest for place in record.logprobs)):
            counts["no_logprobs"] += 1
        if record.degenerate:
            counts["degenerate"] += 1
            _keep_example(self.degenerate_items, record.item)
        if record.garbled:
            self.garbled_signs[record.garbled] += 1
            self.garbled_places.append(self._outputs)
            _keep_example(self.garbled_items, record.item)
        if record.finish_reason and record.finish_reason.lower() not in GOOD_FINISHES:
            count_text(self.odd_finishes, record.finish_reason)
        if record.disputed_tokens is not None:
            counts["disputed"] += 1
        if record.draft_steps:
            counts["draft_steps"] += record.draft_steps
            counts["draft_tokens"] += record.draft_tokens
            counts["accepted_tokens"] += record.accepted_tokens
        if record.tools_offered or record.tool_calls:
            self._add_calls(record)
        self._outputs += 1
        if self._outputs <= _PLAIN_REPLIES and self._plain_gaps < _PLAIN_GAPS and _is_plain(record):
            self.plain.append(replace(record, logprobs=[]))  # they can be megabytes each
            self._plain_gaps += len(record.gaps_ms)
        if record.choices > 1:
            counts["several_choices"] += 1
            record = _mean_choice(record)
        for finding in (_length(record), _delivery(record), _first_event(record)):
            if finding:
                counts[finding] += 1
                longest = f"longest_{finding}"
                counts[longest] = max(counts[longest], record.output_tokens or 0)

    def _add_calls(self, record: Record) -> None:
        counts = self.counts
        counts["tools_offered"] += record.tools_offered
        counts["calls_in_text"] += record.call_in_text
        counts["replies_with_calls"] += bool(record.tool_calls)
        counts["cut_before_call"] += record.finish_reason == "length" and not record.tool_calls
        for call in record.tool_calls:
            counts["tool_calls"] += 1
            counts["unchecked_calls"] += call.unchecked
            if call.invalid:
                self.invalid_calls[re.sub(r"\[\d+\]", "[*]", call.invalid)] += 1
                _keep_example(self.invalid_call_items, record.item)


def _keep_example(items: list[str], item: str) -> None:
    if len(items) < _EXAMPLES and item not in items:
        items.append(item)


def _is_plain(record: Record) -> bool:
    """Parsers, characters of several tokens and a late worker all put tokens in one event."""
    if len(record.gaps_ms) < _FEWEST_GAPS or record.output_source != "server":
        return False
    if record.tool_call or record.choices > 1 or record.merged_events or record.hidden_tokens:
        return False
    text = (record.reasoning or "") + (record.text or "")
    whole = not record.is_summarised and not _has_unseen_tokens(record)
    return whole and 0 < len(text.encode(errors="replace")) < 1.05 * len(text)


def _mean_choice(record: Record) -> Record:
    """The server's counts are of all choices, and the finish reason is only the first one's."""
    tokens, choices = record.output_tokens or 0, record.choices
    if record.output_source != "server":
        return record
    return replace(
        record,
        output_tokens=tokens // choices,
        reasoning_tokens=(record.reasoning_tokens or 0) // choices,
        finish_reason=None if tokens % choices else record.finish_reason,
    )


def _length(record: Record) -> str | None:
    tokens, limit, finish = record.output_tokens, record.max_tokens, record.finish_reason
    if record.output_source == "events" and (_has_too_much_text(record) or _opens_long(record)):
        return "undercounted"
    if tokens is None or not limit:
        return None
    exact = record.output_source == "server"
    if tokens > (limit + 1 if exact else 2 * limit + 2):  # some count the end token on top
        return "over_limit"
    if tokens >= (limit if exact else 0.95 * limit - 1):
        return None
    if finish != "length":
        return "ended_early" if tokens < limit - 1 else None
    # A tokenizer's count of the text may be well off the tokens that made it.
    return {"server": "capped", "events": "undercounted"}.get(record.output_source or "")


def _has_too_much_text(record: Record) -> bool:
    size = max(len((record.text or "").encode(errors="replace")), record.characters)
    return size > _BYTES_A_TOKEN * ((record.output_tokens or 0) + 1)


def _opens_long(record: Record) -> bool:
    """Whether the first event has the text of many later ones."""
    first, later = record.first_characters or 0, len(record.gaps_ms)
    usual = (record.characters - first) / later if later else first
    return first > max(_LONG_OPENING * usual, 2 * _BYTES_A_TOKEN)


def _delivery(record: Record) -> str | None:
    """`buffered` if the first token came in a burst, and `bursts` if only later ones did."""
    if not record.streamed:
        return None if record.asked_whole else "not_streamed"
    gaps = record.gaps_ms
    if not gaps or min(gaps) >= SAME_BURST_MS:
        return None
    pauses = [gap for gap in gaps if gap >= SAME_BURST_MS]
    in_bursts = len(gaps) - len(pauses)
    pause = sum(pauses) / len(pauses) if pauses else record.ttft_ms or 0
    if in_bursts < len(gaps) / 3 or pause < _PAUSE_MS:
        return None
    if len(gaps) + 1 < _TELLING_BURST and pauses:
        return None
    if len(gaps) + 1 < _TELLING_BURST and (record.output_tokens or 0) < 2 * _TELLING_BURST:
        return "one_short_burst"
    return "buffered" if gaps[0] < SAME_BURST_MS else "bursts"


def _has_unseen_tokens(record: Record) -> bool:
    """Whether neither the events nor their text can be the tokens that the server counted."""
    tokens, events = record.output_tokens or 0, len(record.gaps_ms) + 1
    if record.running_count or record.text is None or not 1 < events < tokens / 2:
        return False
    return is_too_short_for((record.reasoning or "") + record.text, tokens - events)


def _first_event(record: Record) -> str | None:
    """Why the first event may have come long after the first token."""
    if record.ttft_ms is None or not record.output_tokens:
        return None
    if (first := record.first_event_tokens) is None:
        return "held_uncounted"
    if record.hidden_tokens or record.is_summarised:
        return "hidden_reasoning"
    if _has_unseen_tokens(record):
        return "unseen"
    if record.output_source == "events":
        return "held" if _opens_long(record) else None
    if record.tool_call:  # its parser holds later tokens back too, so they are no measure
        return "held" if first >= _TELLING_BURST else None
    later = (record.output_tokens - first) / len(record.gaps_ms) if record.gaps_ms else 1
    # A size that is judged from characters needs the margin: one token may be a long word.
    return "held" if first >= 2 * later + _TELLING_BURST else None
