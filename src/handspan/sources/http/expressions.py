"""Splits text into literals and the slots `${NAME}`, `{{ user }}`, `{{ deps.x }}` and `{{ $fromAI(…) }}`."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from handspan.types.errors import ConfigError

MAX_TEMPLATE = 1_000_000
CONTEXT_NAMES = ("user", "conversation", "run_id", "idempotency_key")
CONTEXT_PATH = re.compile(rf"(?:{'|'.join(CONTEXT_NAMES)})\b|deps(?:\.[^\W_][\w-]*)+")
REQUIRED: Any = object()
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}", re.ASCII)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`(?:[^`\\]|\\.)*+`"""
_OPENING = re.compile(r"\$\{(?!\{)|\{\{(?!\{)|\$fromAI\s*\(", re.IGNORECASE)
_FILLER = re.compile(r"(?:\s|/\*.*?\*/)*+", re.DOTALL)
_CALL = re.compile(r"\$fromAI\s*\(", re.IGNORECASE)
_ONE_BRACE = re.compile(rf"\{{({CONTEXT_PATH.pattern})\}}|^\{{ ({CONTEXT_PATH.pattern}) \}}$")
_NO_BRACE = re.compile(r"(?<![^\s:=/])\$([A-Z][A-Z0-9_]{2,})(?![^\s/&:@])")
_STRING = re.compile(_QUOTED, re.DOTALL)
_TOKEN = re.compile(rf"{_QUOTED}|[^'\"`()\[\]{{}},]+|[()\[\]{{}},]", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_SCHEMAS: dict[str, dict[str, Any]] = {
    "string": {"type": "string"},
    "number": {"type": "number"},
    "boolean": {"type": "boolean"},
    "json": {
        "anyOf": [{"type": "object", "minProperties": 1}, {"type": "array", "items": {}, "minItems": 1}]
    },
}


@dataclass(frozen=True)
class Variable:
    name: str
    default: str | None = None


@dataclass(frozen=True)
class FromContext:
    path: tuple[str, ...]


@dataclass(frozen=True)
class Argument:
    key: str
    description: str = ""
    type: str = "string"
    default: Any = REQUIRED  # None: optional, and left out of the request
    is_mention: bool = field(default=False, compare=False)  # only its key was given

    @property
    def schema(self) -> dict[str, Any]:
        described = {"description": self.description} if self.description else {}
        default = {} if self.default is REQUIRED or self.default is None else {"default": self.default}
        return _SCHEMAS[self.type] | described | default


Slot = Variable | FromContext | Argument
Part = str | Slot


def parse(text: str) -> list[Part]:
    if len(text) > MAX_TEMPLATE:
        raise ConfigError(f"A template may have {MAX_TEMPLATE:,} characters, and one has {len(text):,}.")
    parts: list[Part] = []
    at = 1 if text.startswith("=") and "{{" in text else 0  # n8n marks an expression so
    while opening := _OPENING.search(text, at):
        parts.append(_literal(text[at : opening.start()]))
        if opening[0] == "{{":
            part, at = _expression(text, opening.end())
        elif variable := VARIABLE.match(text, opening.start()):
            part, at = Variable(variable[1], variable[2]), variable.end()
        elif opening[0] == "${":
            raise _error(text, opening.start(), "Write ${NAME}, ${NAME:-default}, or {{ '${' }} for the text")
        else:
            raise _error(text, opening.start(), "Put it in double braces: {{ $fromAI('key') }}")
        parts.append(part)
    return [part for part in (*parts, _literal(text[at:])) if part != ""]


def _literal(text: str) -> str:
    """Sent as it is, `{user}` would make every customer the same one."""
    if found := _ONE_BRACE.search(text):
        raise near_miss(found[0], f"{{{{ {found[1] or found[2]} }}}}")
    if found := _NO_BRACE.search(text):
        raise near_miss(found[0], f"${{{found[1]}}}")
    return text


def near_miss(written: str, meant: str) -> ConfigError:
    return ConfigError(
        f"{written!r} is not a template. Did you mean {meant}? As text, it is {{{{ {written!r} }}}}."
    )


def _expression(text: str, start: int) -> tuple[Part, int]:
    part: Part
    at = _skip(text, start)
    if found := _CALL.match(text, at):
        given, at = _call_arguments(text, found.end())
        part = _argument(given)
    elif found := CONTEXT_PATH.match(text, at):
        part, at = FromContext(tuple(found[0].split("."))), found.end()
    elif found := _STRING.match(text, at):
        part, at = _unquoted(found[0]), found.end()
    else:
        known = ", ".join(("$fromAI('key')", "deps.name", *CONTEXT_NAMES))
        raise _error(text, start - 2, f"Double braces hold quoted text or one of: {known}")
    at = _skip(text, at)
    if not text.startswith("}}", at):
        raise _error(text, start - 2, "Double braces hold one value and no code, and end with }}")
    return part, at + 2


def _skip(text: str, at: int) -> int:
    found = _FILLER.match(text, at)
    return found.end() if found else at


def _call_arguments(text: str, start: int) -> tuple[list[str], int]:
    given: list[str] = []
    depth, at, begin = 0, start, start
    while token := _TOKEN.match(text, at):
        at = token.end()
        if depth == 0 and token[0] in (",", ")"):
            given.append(text[begin : at - 1].strip())
            begin = at
            if token[0] == ")":
                return given if given[-1] else given[:-1], at
        else:
            depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
    raise _error(text, start - len("$fromAI("), "A quote or a bracket is not closed")


def _argument(given: list[str]) -> Argument:
    key, description, kind = (_unquoted(each) for each in (*given, "", "", "")[:3])
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", key):
        raise ConfigError(f"$fromAI needs a key of 1 to 64 letters, digits, _ or -, not {key[:80]!r}.")
    if len(given) > 4:
        raise ConfigError(f"$fromAI({key!r}) takes a key, a description, a type and a default, and no more.")
    kind = kind.lower() or "string"
    if kind not in _SCHEMAS:
        raise ConfigError(f"$fromAI({key!r}) has the type {kind[:80]!r}. Use one of: {', '.join(_SCHEMAS)}.")
    default = _default(key, kind, given[3]) if given[3:] and given[3] not in ("", "undefined") else REQUIRED
    return Argument(key, description, kind, default, is_mention=len(given) == 1)


def _default(key: str, kind: str, written: str) -> Any:
    text = _unquoted(written)
    if written == "null" or (not text and kind != "string"):
        return None
    if kind == "string":
        return text
    try:
        value = msgspec.json.decode(text.lower() if kind == "boolean" else text)
    except (ValueError, RecursionError):
        value = None
    fitting = {"number": (int, float), "boolean": (bool,), "json": (dict, list)}[kind]
    if type(value) not in fitting or value in (math.inf, -math.inf):
        raise ConfigError(f"$fromAI({key!r}) has the default {text[:80]!r}, which is not of type {kind}.")
    return value


def _unquoted(written: str) -> str:
    if not _STRING.fullmatch(written):
        return "" if written in ("undefined", "null") else written
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), written[1:-1], flags=re.DOTALL)


def _error(text: str, at: int, advice: str) -> ConfigError:
    # Only the slot is quoted: the text around it may be a key.
    slot = re.split(r"(?<=\})(?!\})", text[max(at, 0) : at + 60])[0]
    return ConfigError(f"Cannot read {slot!r}. {advice}.")
