"""What an eval file expects of a value: an answer, or a call's arguments."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from handspan.runtime.nodes import Node
from handspan.tools.values import to_text
from handspan.types.errors import ConfigError

# A check gives the reason why a value fails it, or None.
Check = Callable[[Any], str | None]

WORDS = ("contains", "excludes", "matches", "equals")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")


def read_answer(node: Node) -> Check:
    """Text or a list alone is short for `contains`."""
    if type(node.value) is not dict:
        return _all([_contains(each, True) for each in _texts(node)])
    try:
        node.check_keys(WORDS)
    except ConfigError as error:
        raise ConfigError(f"{error} The fields of a typed answer go under equals.") from None
    if not node.value:
        raise node.error(f"this checks nothing. Give one of: {', '.join(WORDS)}.")
    return _read_words(node)


def read_fields(node: Node) -> Check:
    """The named fields must fit, and there may be others."""
    fields = {name: _read_value(child) for name, child in node.items()}

    def check(value: Any) -> str | None:
        if type(value) is not dict:
            return f"is {_shown(value)}, not an object"
        for name, fits in fields.items():
            if problem := fits(value.get(name)):
                return f"{name} {problem if name in value else 'is missing'}"
        return None

    return check


def _read_value(node: Node) -> Check:
    if type(node.value) is dict:
        return _read_words(node) if node.value and node.value.keys() <= set(WORDS) else read_fields(node)
    return _equals(node)


def _read_words(node: Node) -> Check:
    checks: list[Check] = []
    for word, child in node.items():
        if word == "equals":
            checks.append(_equals(child))
        elif word == "matches":
            checks += map(_matches, _texts(child))
        else:
            checks += [_contains(each, word == "contains") for each in _texts(child)]
    return _all(checks)


def _all(checks: list[Check]) -> Check:
    return lambda value: next(filter(None, (check(value) for check in checks)), None)


def _texts(node: Node) -> Iterator[Node]:
    for each in node if type(node.value) is list and node.value else [node]:
        if each.value is None or type(each.value) in (dict, list) or not each.text.strip():
            raise each.error("expected some text here, or a list of texts. Put text with ': ' in quotes.")
        yield each


def _equals(node: Node) -> Check:
    wanted = node.value
    if type(wanted) is dict:
        return read_fields(node)
    items = [_read_value(child) for child in node] if type(wanted) is list else None

    def check(value: Any) -> str | None:
        if items is not None:
            same = type(value) is list and len(value) == len(items)
            same = same and not any(fits(each) for fits, each in zip(items, value, strict=True))
        elif wanted is None or value is None:
            same = value is wanted
        elif type(wanted) in (int, float) and type(value) in (int, float):
            same = value == wanted
        elif type(value) is bool and type(wanted) is bool:
            same = value is wanted
        else:  # as written, so that 007 is not 7
            same = _plain(to_text(value)) == _plain(node.text)
        return None if same else f"is {_shown(value)}, not {_shown(wanted)}"

    return check


def _contains(node: Node, wanted: bool) -> Check:
    def check(value: Any) -> str | None:
        text = _plain(to_text(value))
        if type(node.value) in (int, float):  # 4 is in "4.0", but not in "14"
            found = any(float(each) == node.value for each in _NUMBER.findall(_THOUSANDS.sub("", text)))
        else:
            found = _plain(node.text) in text
        if found == wanted:
            return None
        return f"{'lacks' if wanted else 'contains'} {node.text!r}: {_shown(value)}"

    return check


def _matches(node: Node) -> Check:
    try:
        pattern = re.compile(node.text)
    except (re.error, RecursionError, OverflowError) as error:
        raise node.error(
            f"this is not a regular expression: {error}. For plain text, use contains."
        ) from None
    return lambda value: (
        None if pattern.search(to_text(value)) else f"does not match {node.text!r}: {_shown(value)}"
    )


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().replace("’", "'").split())


def _shown(value: Any) -> str:
    text = to_text(value)
    text = text if len(text) <= 160 else f"{text[:160]}…"
    return repr(text) if isinstance(value, str) else text
