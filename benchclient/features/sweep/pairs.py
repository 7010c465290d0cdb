"""Pairs of lengths as typed, and the SLOs of each: `--slo '2048:128 ttft_p90<2s'`."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from benchclient.base.language import tr
from benchclient.errors import BadInput
from benchclient.options import values
from benchclient.options.distributions import checked_lengths
from benchclient.options.slo import Rule, parse_rule
from benchclient.store.metrics import DRIFT

_WITH_PAIR = re.compile(r"(\d[\dk:\s-]*?)[\s:]+([a-z].*)", re.IGNORECASE)


def pairs_wanted() -> str:
    return tr("pairs of input and output tokens, such as 1024:128,2048:256")


def parse_pair(text: str) -> str:
    ends = unicodedata.normalize("NFKC", text).split(":")
    if len(ends) > 2:
        raise ValueError(pairs_wanted())
    return ":".join(str(checked_lengths(end)) for end in ends)


def parse_slo(value: object) -> tuple[str, ...]:
    """As they are stored: each rule alone, after its pair and a space if it has one."""
    return tuple(dict.fromkeys(rule for text in values.texts(value) for rule in _rules_in(text)))


def _rules_in(text: str) -> Iterator[str]:
    """A pair holds for the rules after it too, as in `2048:128 ttft_p90<2s, tpot_p90<50ms`."""
    pair = ""
    for rule in filter(str.strip, unicodedata.normalize("NFKC", text).split(",")):
        if found := _WITH_PAIR.fullmatch(rule.strip(" ‘’“”")):
            pair, rule = parse_pair(found[1]), found[2]
        if parse_rule(rule).metric is DRIFT:
            raise ValueError(tr("rules on a step's figures (drift is judged by one long `run`)"))
        yield f"{pair} {parse_rule(rule).text}".lstrip()


def bounded(rule: Rule) -> tuple[str, str, str, str]:
    """The figure, and from which side."""
    return rule.class_name, rule.metric.key, rule.statistic, rule.sign[0]


def rules_for(slo: Sequence[str], pair: str | None) -> tuple[str, ...]:
    """A pair's own rule takes the place of a common one that bounds the same figure."""
    split = [text.rpartition(" ") for text in slo]
    own = [rule for named, _, rule in split if named == pair]
    replaced = {bounded(parse_rule(rule)) for rule in own}
    return tuple(
        rule
        for named, _, rule in split
        if named == pair or not (named or bounded(parse_rule(rule)) in replaced)
    )


def check_pairs(slo: Sequence[str], lengths: Sequence[str]) -> None:
    for text in slo:
        if (pair := text.rpartition(" ")[0]) and pair not in lengths:
            raise BadInput(
                tr("--slo '{rule}' is for {pair}, which is not in --lengths.", rule=text, pair=pair)
            )
    if slo and (bare := [pair for pair in lengths if not rules_for(slo, pair)]):
        raise BadInput(
            tr(
                "{pair} in --lengths has no SLO, while others have. Give it one, such as "
                "--slo '{pair} e2e_p90<10s'.",
                pair=bare[0],
            )
        )
