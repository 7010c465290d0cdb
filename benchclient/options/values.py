"""Reading one option's value, as typed on a command line or given in TOML, JSON or Python.

Each function raises ValueError with what was expected.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchclient.base import limits
from benchclient.base.language import Phrase, enumerated, phrase, tr
from benchclient.base.text import one_line

Parser = Callable[[Any], Any]

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_STANDARD_HEADERS = ("host", "authorization", "content-type", "accept", "connection")
_OWN_HEADERS = ("content-length", "transfer-encoding")
YEAR = 365 * 86400

UNLESS_ON_DISK = ("agent", "needle", "needle-zh")  # a data set of one's own may have such a name
BUILT_IN = ("sample", "synthetic", *UNLESS_ON_DISK)  # data sets that are no path
_OF_RESULTS = ("run.json", "sweep.json", "run-1")


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise ValueError(tr("text"))
    result = str(value)
    if not result.strip():
        raise ValueError(tr("text that is not empty"))
    try:
        result.encode()
    except UnicodeEncodeError:
        raise ValueError(tr("text in the terminal's encoding")) from None
    return result


def path(value: object) -> str:
    return os.path.abspath(Path(text(value)).expanduser())  # noqa: PTH100 (keeps links as typed)


def path_or_name(value: object) -> str:
    return path(value) if Path(text(value)).expanduser().exists() else text(value)


def dataset(value: object) -> str:
    name = text(value)
    if name in UNLESS_ON_DISK and may_be_data(Path(name)):
        return path(name)
    return name if name in BUILT_IN else path_or_name(name)


def may_be_data(place: Path) -> bool:
    """Not the results of `--dataset agent --out agent`, nor a folder that has yet to get them."""
    if not place.is_dir():
        return place.exists()
    return any(place.glob("*")) and not any((place / name).exists() for name in _OF_RESULTS)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(tr("true or false"))
    return value


def number(expected: Phrase | str, holds: Callable[[float], bool] = lambda _: True) -> Parser:
    def parse(value: Any) -> float:
        try:
            result = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            result = math.nan
        if not math.isfinite(result) or not holds(result):
            raise ValueError(expected)
        return result

    return parse


above_zero = number(phrase("a number above 0"), lambda value: value > 0)
zero_or_more = number(phrase("a number, 0 or more"), lambda value: value >= 0)
fraction = number(phrase("a number above 0 and at most 1"), lambda value: 0 < value <= 1)


def whole(least: int, most: int = 2**63 - 1) -> Parser:
    def parse(value: object) -> int:
        digits = re.fullmatch(r"\s*([-+]?\d{1,30})(\.0*)?\s*", str(value))
        result = int(digits[1]) if digits else None
        if result is not None and result > most:
            raise ValueError(tr("a whole number up to the limit of {most:,}", most=most))
        if result is None or result < least:
            raise ValueError(tr("a whole number, {least} or more", least=least))
        return result

    return parse


def parse_image_size(value: object) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,5})\s*[xX×*]\s*([0-9]{1,5})\s*", str(value))
    if not found or not all(16 <= int(side) <= 8192 for side in found.groups()):
        raise ValueError(tr("a width and a height from 16 to 8192, such as 1920x1080"))
    return int(found[1]), int(found[2])


def checked_image_size(value: object) -> str:
    return "{}x{}".format(*parse_image_size(value))


def workers(value: object) -> int | None:
    return None if value == "auto" else int(whole(1, 1024)(value))


def seconds(value: object) -> float:
    found = re.fullmatch(r"\s*(.*?)\s*(ms|s|m|h|)\s*", str(value), re.DOTALL)
    amount, unit = found.groups() if found else ("", "")
    parse = number(phrase("a time such as 30, 90s or 5m"), lambda amount: amount >= 0)
    result = float(parse(amount) * _UNIT_SECONDS.get(unit, 1))
    if result > YEAR:
        raise ValueError(tr("a time of at most a year"))
    return result


def positive_seconds(value: object) -> float:
    if result := seconds(value):
        return result
    raise ValueError(tr("a time above zero"))


def share(value: object) -> float:
    amount = str(value).strip()
    scale = 100 if amount.endswith("%") else 1
    parse = number(phrase("a share such as 5% or 0.05"), lambda amount: 0 <= amount <= scale)
    return float(parse(amount.removesuffix("%")) / scale)


class one_of:
    """A parser like the others. It is a class so that a shell can be offered its choices."""

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: object) -> str:
        if (choice := str(value).strip().lower()) not in self.choices:
            raise ValueError(tr("one of {choices}", choices=enumerated(self.choices)))
        return choice


class _language(one_of):
    """Also takes a locale's name, such as zh_CN.UTF-8 or zh-Hans."""

    def __call__(self, value: object) -> str:
        return super().__call__(re.split("[-_.]", str(value))[0])


language = _language("en", "zh")


def request_count(value: object) -> int | str:
    """A number, or `5x` for five times the concurrency."""
    digits = str(value).strip().lower()
    try:
        count: int = whole(1)(digits.removesuffix("x"))
    except ValueError:
        raise ValueError(tr("a whole number, 1 or more, or a multiple such as 5x")) from None
    return f"{count}x" if digits.endswith("x") else count


def arrival(value: object) -> str:
    name, colon, shape = str(value).strip().lower().partition(":")
    expected = tr("poisson, constant, gamma:K with K from 0.0001 to 1e9, or uniform")
    if name == "gamma":  # with a smaller K, time would all but stand still
        return f"gamma:{number(expected, lambda k: 1e-4 <= k <= 1e9)(shape):g}"
    if colon or name not in ("poisson", "constant", "uniform"):
        raise ValueError(expected)
    return name


def several(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def texts(value: object) -> tuple[str, ...]:
    return tuple(text(one) for one in several(value))


def names(value: object) -> tuple[str, ...]:
    """A list, or names with commas between them."""
    parts = (part.strip() for one in texts(value) for part in re.split("[,，]", one))
    return tuple(dict.fromkeys(part for part in parts if part))


def choices(value: object) -> tuple[str, ...]:
    """Given one by one, they may hold commas."""
    return names(value) if len(several(value)) == 1 else texts(value)


def json_object(value: object) -> dict[str, Any]:
    try:
        result = json.loads(value) if isinstance(value, str) else value
        json.dumps(result, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(tr("a JSON object ({error})", error=error)) from None
    if not isinstance(result, dict):
        raise ValueError(tr('a JSON object such as {{"key": 1}}'))
    return result


def pairs(value: object, separator: str = "=", form: str = "KEY=VALUE") -> dict[str, str]:
    if isinstance(value, Mapping):
        return {text(key): str(item) for key, item in value.items()}
    split = [one.partition(separator) for one in texts(value)]
    if not all(key.strip() and found for key, found, _ in split):
        raise ValueError(form)
    return {key.strip(): item.strip() for key, _, item in split}


def header_value(value: object) -> str:
    result = text(value).strip()
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", result):
        raise ValueError(tr("a value on one line, with no control characters"))
    return result


def headers(value: object) -> dict[str, str]:
    form = "'Name: value'"
    result = pairs(value, ":", form)
    for name in result:
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(form)
        if name.lower() in _OWN_HEADERS:
            raise ValueError(tr("a header other than {name}, which benchclient sets", name=name))
    return {name: item and header_value(item) for name, item in result.items()}


def header_name(value: object) -> str:
    name = text(value).strip()
    if not _HEADER_NAME.fullmatch(name) or name.lower() in (*_OWN_HEADERS, *_STANDARD_HEADERS):
        raise ValueError(tr("the name of a header of your own, such as X-Session-ID"))
    return name


def checked_schema(value: object) -> dict[str, Any]:
    """A file, or the schema itself."""
    import jsonschema

    if not isinstance(value, dict) and not str(value).lstrip().startswith("{"):
        try:
            value = json.loads(Path(path(value)).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ValueError(
                tr("a JSON Schema, or a file that holds one ({error})", error=error)
            ) from None
    found = json_object(value)
    if limits.is_too_deep(found):  # the option refuses it, as any value that deep
        return found
    try:
        jsonschema.validators.validator_for(found).check_schema(found)
    except jsonschema.SchemaError as error:
        raise ValueError(
            tr("a valid JSON Schema ({error})", error=one_line(error.message, 120))
        ) from None
    return found


def checked_pattern(value: object) -> str:
    try:
        return re.compile(text(value)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(tr("a regular expression ({error})", error=error)) from None
