"""Reads a JSON or YAML document, as any editor saves it, into JSON data."""

import json
import os
import re
from typing import Any

from handspan.runtime.yaml_data import MAX_DEPTH, Places, error_at, nesting_error, parse_yaml
from handspan.types.errors import ConfigError
from handspan.types.messages import too_deep

MAX_BYTES = 64_000_000

_JSON_START = re.compile(r"\s*[{\[]")
_JSON_SURROGATE = re.compile(r"\\u[dD](?=[89a-fA-F])")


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
        raise error_at(name, line, f"this is not {error.encoding.upper()} text. Save it as UTF-8.") from None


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
                raise error_at(name, error.lineno, problem) from None
        except RecursionError:
            raise nesting_error(name, 1) from None
        except ValueError:
            raise ConfigError(f"{name} holds a number of thousands of digits. Put it in quotes.") from None
        else:
            if too_deep(value, MAX_DEPTH):
                raise nesting_error(name, 1)
            if places is not None:  # JSON is YAML too, whose parser knows the lines
                parse_yaml(_JSON_SURROGATE.sub(r"\\u0", text.expandtabs(1)), name, places)
            return value
    return parse_yaml(text, name, places)
