"""Reads JSON and YAML into JSON data: text keys, no dates, and `no` and `on` as the words they are."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import yaml

from handspan.types.errors import ConfigError

MAX_BYTES = 64_000_000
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
_JSON_START = re.compile(r"\s*[{\[]")
# Text that JSON and YAML 1.2 allow in a string, and that the YAML 1.1 parser refuses or reads as a line end.
_NOT_YAML_1_1 = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_JSON_SURROGATE = re.compile(r"\\u[dD](?=[89a-fA-F])")
_PLAIN_TAG = re.compile(r"!|tag:yaml\.org,2002:[a-z]+")
_MERGE = object()
_SIGNS = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break spaces, which come from copying a web page, with plain ones.",
    "```": "Remove the ``` lines around the text.",
    "${": "Put quotes around a value that holds ${NAME}.",
}


def read_document(path: str | os.PathLike[str]) -> Any:
    return parse_document(read_bytes(path), os.fspath(path))


def read_bytes(path: str | os.PathLike[str], limit: int = MAX_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    _check_size(data, os.fspath(path), limit)
    return data


def decode(data: bytes, name: str) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _error(name, line, f"this is not {error.encoding.upper()} text. Save it as UTF-8.") from None


def _check_size(data: bytes, name: str, limit: int) -> None:
    if len(data) > limit:
        raise ConfigError(f"{name} is over the limit of {limit // 1_000_000} MB. Split it or trim it.")


def parse_document(data: bytes, name: str, places: Places | None = None) -> Any:
    """`name` is for errors. Given `places`, fill it and refuse repeated keys; else the last wins."""
    _check_size(data, name, MAX_BYTES)
    text = decode(data, name)
    is_json = name.lower().endswith(".json")
    if _JSON_START.match(text) or (is_json and text.lstrip().startswith("/")):
        try:
            value = json.loads(text, strict=False, parse_constant=str)
        except json.JSONDecodeError as error:
            if is_json:
                problem = f"this is not valid JSON: {error.msg}. JSON has no comments and no trailing commas."
                raise _error(name, error.lineno, problem) from None
        except RecursionError:
            raise _too_deep(name, 1) from None
        except ValueError:
            raise ConfigError(f"{name} holds a number of thousands of digits. Put it in quotes.") from None
        else:
            if _depth(value) > MAX_DEPTH:
                raise _too_deep(name, 1)
            if places is not None:
                _parse_yaml(_JSON_SURROGATE.sub(r"\\u0", text.expandtabs(1)), name, places)
            return value
    return _parse_yaml(text, name, places)


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    value: Any
    anchor: str | None
    trail: Trail
    values_before: int
    chars_before: int
    key: Any = None  # in a mapping, the key that waits for its value
    key_line: int = 0
    merged: Any = None


def _parse_yaml(text: str, name: str, places: Places | None) -> Any:
    """Build values straight from the parser's events, several times faster than `yaml.load`."""
    stack = [top := _Open([], None, (), 0, 0)]
    anchors: dict[str, tuple[Any, int, int]] = {}
    values = chars = repeated = repeated_chars = 0
    max_repeated = MAX_REPEATED if places is None else MAX_REPEATED_BY_HAND
    text = _NOT_YAML_1_1.sub(" ", text)
    with _syntax_errors(name, text):
        event: Any
        for event in iter(_Parser(text).get_event, None):
            kind, written = type(event), None
            is_key = top.key is None and type(top.value) is dict
            if (tag := getattr(event, "tag", None)) and not _PLAIN_TAG.fullmatch(tag):
                raise _error(name, _line(event), f"the tag {tag[:80]} means nothing here. Remove it.")
            if kind is yaml.ScalarEvent:
                value = written = event.value
                plain = not event.style and not (tag and tag.endswith((":str", "!")))
                if plain and not is_key:
                    value = _scalar(value)
                values += 1
                chars += len(written)
                if event.anchor:
                    anchors[event.anchor] = (value, 1, len(written))
                if is_key:
                    top.key, top.key_line = _MERGE if plain and value == "<<" else value, _line(event)
                    continue
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchors:
                    problem = (
                        f"no finished value is marked &{event.anchor}. If this is text, put it in quotes."
                    )
                    raise _error(name, _line(event), problem)
                value, size, length = anchors[event.anchor]
                values, repeated = values + size, repeated + size
                chars, repeated_chars = chars + length, repeated_chars + length
                if repeated > max_repeated or repeated_chars > MAX_REPEATED_CHARS:
                    problem = f"aliases repeat over {max_repeated:,} values or 64 MB of text. Use fewer."
                    raise _error(name, _line(event), problem)
                if is_key and not isinstance(value, dict | list):
                    top.key, top.key_line = str(value), _line(event)
                    continue
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                value = {} if kind is yaml.MappingStartEvent else []
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                done, top = stack.pop(), stack[-1]
                if done.merged is not None:
                    _merge(done, name, _line(event))
                if done.anchor:
                    size, length = values - done.values_before + 1, chars - done.chars_before
                    anchors[done.anchor] = (done.value, size, length)
                continue
            else:
                continue

            if is_key:
                raise _error(name, _line(event), 'a key must be text. Put "{{ ... }}" in quotes.')
            trail: Trail = ()
            if places is not None and top.key is not _MERGE:
                trail = _place(places, top, len(stack) == 1, name, _line(event), written)
            elif places is not None:
                trail = (*top.trail, "<<")
            if top.key is None:
                top.value.append(value)
            elif top.key is _MERGE:
                top.merged = value
            else:
                top.value[top.key] = value
            top.key = None
            if written is None and kind is not yaml.AliasEvent:
                if len(stack) > MAX_DEPTH:
                    raise _too_deep(name, _line(event))
                values += 1
                stack.append(top := _Open(value, event.anchor, trail, values, chars))

    documents = [document for document in top.value if document is not None]
    if len(documents) > 1:
        raise ConfigError(f"{name} holds {len(documents)} documents. Remove the '---' between them.")
    if repeated and _depth(documents) > MAX_DEPTH + 1:
        raise _too_deep(name, 1)
    return documents[0] if documents else None


def _place(places: Places, parent: _Open, is_root: bool, name: str, line: int, written: str | None) -> Trail:
    if is_root:
        places.setdefault((), (line, written))
        return ()
    if parent.key is None:
        trail = (*parent.trail, len(parent.value))
    else:
        trail, line = (*parent.trail, parent.key), parent.key_line
        if parent.key in parent.value:
            raise _error(name, line, f"{parent.key!r} is already set on line {places[trail][0]}. Keep one.")
    places[trail] = (line, written)
    return trail


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] else float(text) if math.isfinite(float(text)) else text
    return text


def _merge(mapping: _Open, name: str, line: int) -> None:
    for source in mapping.merged if type(mapping.merged) is list else [mapping.merged]:
        if type(source) is not dict:
            raise _error(name, line, "'<<' takes a mapping, or a list of them.")
        for key, value in source.items():
            mapping.value.setdefault(key, value)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level and depth <= MAX_DEPTH + 1:
        depth += 1
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return depth


@contextmanager
def _syntax_errors(name: str, text: str) -> Iterator[None]:
    # The messages quote none of the text, which may hold a key.
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        line = mark.line if mark else 0
        if "nesting depth" in str(error.problem):
            raise _too_deep(name, line + 1) from None
        began = (
            f" {error.context} that began on line {start.line + 1}" if start and start.line != line else ""
        )
        advice = _advice(str(error.problem), "".join(text.splitlines()[max(line - 1, 0) : line + 1]))
        raise _error(name, line + 1, f"this is not valid YAML: {error.problem}{began}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise _error(name, line, f"remove the control character U+{error.character:04X}.") from None


def _advice(problem: str, nearby: str) -> str:
    if "escape" in problem or "hexdecimal" in problem:
        return "Put a Windows path in single quotes, or write it with '/'."
    for sign, advice in _SIGNS.items():
        if sign in nearby:
            return advice
    return "Check the indentation, and put quotes around text that holds ': ' or starts with a symbol."


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _too_deep(name: str, line: int) -> ConfigError:
    return _error(name, line, f"values are nested over {MAX_DEPTH} levels deep. Flatten them.")


def _error(name: str, line: int, problem: str) -> ConfigError:
    return ConfigError(f"{name}, line {line}: {problem}")
