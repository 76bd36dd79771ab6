"""Reads YAML into JSON data: text keys, no dates, and `no` and `on` as the words they are."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import yaml

from handspan.types.errors import ConfigError
from handspan.types.messages import too_deep

MAX_DEPTH = 200
MAX_REPEATED = 2_000_000  # values that aliases add
MAX_REPEATED_BY_HAND = 100_000  # in a file that is read with its lines
MAX_REPEATED_CHARS = 64_000_000

Trail = tuple[str | int, ...]
Places = dict[Trail, tuple[int, str | None]]  # the line of each value, and a scalar as it was written

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, Any] = {
    spelling: value
    for word, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (word, word.title(), word.upper())
}
# After a zero or a plus, digits are a postcode, an id or a phone number, and stay text.
_NUMBER = re.compile(
    r"-?(?:(0|[1-9][0-9]{0,300})|(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
)
# Text that JSON and YAML 1.2 allow in a string, and that the YAML 1.1 parser refuses or reads as a line end.
_NOT_YAML_1_1 = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_PLAIN_TAG = re.compile(r"!|tag:yaml\.org,2002:[a-z]+")
_MERGE = object()
_SIGNS = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break spaces, which come from copying a web page, with plain ones.",
    "```": "Remove the ``` lines around the text.",
    "${": "Put quotes around a value that holds ${NAME}.",
}


def parse_yaml(text: str, name: str, places: Places | None) -> Any:
    text = _NOT_YAML_1_1.sub(" ", text)
    builder = _Builder(name, places)
    with _syntax_errors(name, text):
        for event in iter(_Parser(text).get_event, None):
            builder.read(event)
    return builder.document()


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    value: Any
    anchor: str | None = None
    trail: Trail = ()
    values_before: int = 0
    chars_before: int = 0
    key: Any = None  # in a mapping, the key that waits for its value
    key_event: Any = None
    merged: Any = None


class _Builder:
    """Builds values straight from the parser's events, several times faster than `yaml.load`."""

    def __init__(self, name: str, places: Places | None) -> None:
        self._name, self._places = name, places
        self._stack = [_Open([])]  # at the bottom, the list of documents
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # each with its count of values and characters
        self._values = self._chars = 0  # as if every alias were written out
        self._repeated = self._repeated_chars = 0

    def read(self, event: Any) -> None:
        if (tag := getattr(event, "tag", None)) and not _PLAIN_TAG.fullmatch(tag):
            raise self._refuse(event, f"the tag {tag[:80]} means nothing here. Remove it.")
        kind = type(event)
        if kind is yaml.ScalarEvent:
            self._read_scalar(event)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            self._open(event, {} if kind is yaml.MappingStartEvent else [])
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            self._close(event)
        elif kind is yaml.AliasEvent:
            self._read_alias(event)

    def document(self) -> Any:
        found = [document for document in self._stack[0].value if document is not None]
        if len(found) > 1:
            raise ConfigError(f"{self._name} holds {len(found)} documents. Remove the '---' between them.")
        if self._repeated and too_deep(found, MAX_DEPTH + 1):
            raise nesting_error(self._name, 1)
        return found[0] if found else None

    def _read_scalar(self, event: Any) -> None:
        parent, value = self._stack[-1], event.value
        is_plain = not event.style and not (event.tag and event.tag.endswith((":str", "!")))
        if parent.key is None and type(parent.value) is dict:
            parent.key, parent.key_event = _MERGE if is_plain and value == "<<" else value, event
        else:
            value = _scalar(value) if is_plain else value
            self._add(event, value, event.value)
        self._values += 1
        self._chars += len(event.value)
        if event.anchor:
            self._anchors[event.anchor] = (value, 1, len(event.value))

    def _read_alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            advice = "If this is text, put it in quotes."
            raise self._refuse(event, f"no finished value is marked &{event.anchor}. {advice}")
        value, values, chars = self._anchors[event.anchor]
        self._values += values
        self._chars += chars
        self._repeated += values
        self._repeated_chars += chars
        most = MAX_REPEATED if self._places is None else MAX_REPEATED_BY_HAND
        if self._repeated > most or self._repeated_chars > MAX_REPEATED_CHARS:
            raise self._refuse(event, f"aliases repeat over {most:,} values or 64 MB of text. Use fewer.")
        parent = self._stack[-1]
        if parent.key is None and type(parent.value) is dict and not isinstance(value, dict | list):
            parent.key, parent.key_event = str(value), event
        else:
            self._add(event, value)

    def _open(self, event: Any, empty: Any) -> None:
        trail = self._add(event, empty)
        if len(self._stack) > MAX_DEPTH:
            raise nesting_error(self._name, _line(event))
        self._stack.append(_Open(empty, event.anchor, trail, self._values, self._chars))
        self._values += 1

    def _close(self, event: Any) -> None:
        done = self._stack.pop()
        if done.merged is not None:
            _merge(done, self._name, _line(event))
        if done.anchor:
            values, chars = self._values - done.values_before, self._chars - done.chars_before
            self._anchors[done.anchor] = (done.value, values, chars)

    def _add(self, event: Any, value: Any, written: str | None = None) -> Trail:
        """Put a value in the innermost open list or mapping."""
        parent = self._stack[-1]
        trail = () if self._places is None else self._place(self._places, event, written)
        if parent.key is _MERGE:
            parent.merged = value
        elif parent.key is not None:
            parent.value[parent.key] = value
        elif type(parent.value) is list:
            parent.value.append(value)
        else:
            raise self._refuse(event, 'a key must be text. Put "{{ ... }}" in quotes.')
        parent.key = None
        return trail

    def _place(self, places: Places, event: Any, written: str | None) -> Trail:
        parent, line = self._stack[-1], _line(event)
        if len(self._stack) == 1:
            places.setdefault((), (line, written))
            return ()
        if parent.key is _MERGE:
            return (*parent.trail, "<<")
        if parent.key is None:
            trail = (*parent.trail, len(parent.value))
        else:
            trail, line = (*parent.trail, parent.key), _line(parent.key_event)
            if parent.key in parent.value:
                problem = f"{parent.key!r} is already set on line {places[trail][0]}. Keep one."
                raise error_at(self._name, line, problem)
        places[trail] = (line, written)
        return trail

    def _refuse(self, event: Any, problem: str) -> ConfigError:
        return error_at(self._name, _line(event), problem)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] else float(text) if math.isfinite(float(text)) else text
    return text


def _merge(mapping: _Open, name: str, line: int) -> None:
    for source in mapping.merged if type(mapping.merged) is list else [mapping.merged]:
        if type(source) is not dict:
            raise error_at(name, line, "'<<' takes a mapping, or a list of them.")
        for key, value in source.items():
            mapping.value.setdefault(key, value)


@contextmanager
def _syntax_errors(name: str, text: str) -> Iterator[None]:
    # The messages quote none of the text, which may hold a key.
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        line = mark.line if mark else 0
        if "nesting depth" in str(error.problem):
            raise nesting_error(name, line + 1) from None
        began = (
            f" {error.context} that began on line {start.line + 1}" if start and start.line != line else ""
        )
        advice = _advice(str(error.problem), "".join(text.splitlines()[max(line - 1, 0) : line + 1]))
        raise error_at(name, line + 1, f"this is not valid YAML: {error.problem}{began}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise error_at(name, line, f"remove the control character U+{error.character:04X}.") from None


def _advice(problem: str, nearby: str) -> str:
    if "escape" in problem or "hexdecimal" in problem:
        return "Put a Windows path in single quotes, or write it with '/'."
    for sign, advice in _SIGNS.items():
        if sign in nearby:
            return advice
    return "Check the indentation, and put quotes around text that holds ': ' or starts with a symbol."


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def nesting_error(name: str, line: int) -> ConfigError:
    return error_at(name, line, f"values are nested over {MAX_DEPTH} levels deep. Flatten them.")


def error_at(name: str, line: int, problem: str) -> ConfigError:
    return ConfigError(f"{name}, line {line}: {problem}")
