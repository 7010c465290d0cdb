"""Making text from users and servers safe to show."""

import re
from collections.abc import Iterable

from benchclient.base.language import enumerated, tr

# Control characters, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out whatever a terminal would obey, keeping only line feeds."""
    if text.isprintable():  # several times quicker to find out
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_json(line: str) -> str:
    """JSON leaves U+0085 and U+2028 raw, where some readers would split the line."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def one_line(text: str, limit: int = 300) -> str:
    """Folds white space and cuts the text to `limit` characters."""
    text = " ".join(text[: limit * 20].split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [one_line(str(name), 60) for name in names]
    names_shown = enumerated(shown[:most])
    if len(shown) > most:
        return tr("{names} and {count:,} more", names=names_shown, count=len(shown) - most)
    return names_shown
