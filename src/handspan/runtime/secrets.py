"""Keeps known secrets out of text that reaches a model, a store, a span, a log or an error."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import chain, islice
from types import ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

from handspan.runtime.environment import environment_now

MASK = "[redacted]"
# Shorter values, such as "postgres", are ordinary words too.
MIN_LENGTH = 12
# How far deps are searched: levels, objects on a level, and items of one collection.
DEPS_DEPTH, DEPS_WIDTH, DEPS_ITEMS = 3, 2000, 100

_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?![A-Z])"
    r"|(?<![A-Z])(?:PASS|AUTH|AUTHORIZATION|BEARER|PAT|DSN|COOKIE)(?![A-Z])|_PWD",
    re.IGNORECASE,
)
_POINTS_TO_SECRET = re.compile(r"_(?:FILE|PATH|DIR|SOCK|URL|URI|HOST|DOMAIN|ENDPOINT|NAME)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"'<>\\]{0,256}:)([^\s/?#"<>\\]{1,512})@""")

# The `SecretStr` values in the deps of the run in progress.
RUN_SECRETS: ContextVar[tuple[str, ...]] = ContextVar("handspan_secrets", default=())


class _Known:
    configured: frozenset[str] = frozenset()
    environment: Any = None  # what `spellings` was made from
    spellings: tuple[str, ...] = ()


def register_secret(value: str) -> None:
    """Mask `value` from now on, wherever it turns up."""
    if len(value) >= MIN_LENGTH and value not in _Known.configured:
        _Known.configured |= {value}
        _Known.environment = None


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _POINTS_TO_SECRET.search(name)


def redact(text: str) -> str:
    if (seen := environment_now()) is not _Known.environment:
        _Known.spellings = _spellings([*_Known.configured, *_environment_secrets()])
        _Known.environment = seen
    if len(text) >= MIN_LENGTH:
        for secret in _Known.spellings + RUN_SECRETS.get():
            if secret in text:
                text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text) if "@" in text else text


def secrets_in(deps: object) -> tuple[str, ...]:
    """Find the `SecretStr` and `SecretBytes` values near the top of the application's deps."""
    types = sys.modules.get("pydantic.types")
    if deps is None or types is None or not hasattr(types, "SecretBytes"):
        return ()
    found: list[str | bytes] = []
    level: list[Any] = [deps]
    for depth in range(DEPS_DEPTH, -1, -1):
        secrets = [each for each in level if issubclass(type(each), (types.SecretStr, types.SecretBytes))]
        found += [each.get_secret_value() for each in secrets]
        level = list(islice(chain.from_iterable(map(_children, level)), DEPS_WIDTH)) if depth else []
    return _spellings(each.decode(errors="replace") if isinstance(each, bytes) else each for each in found)


def _children(value: Any) -> Iterable[Any]:
    """What an object holds, read without running its code, which might be a query."""
    kind = type(value)
    if issubclass(kind, (str, bytes, int, float, type, ModuleType)):
        return ()
    if issubclass(kind, dict):
        return tuple(islice(dict.values(value), DEPS_ITEMS))
    if issubclass(kind, (list, tuple)):
        return tuple(islice(value, DEPS_ITEMS))
    held = []
    for base in kind.__mro__[:-1]:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with contextlib.suppress(AttributeError):
                held.append(object.__getattribute__(value, name))
    with contextlib.suppress(AttributeError):
        held += object.__getattribute__(value, "__dict__").values()
    return held


def _environment_secrets() -> Iterator[str]:
    for name, value in os.environ.copy().items():
        if is_secret_name(name):
            yield value.strip()
        if match := _URL_PASSWORD.search(value):
            yield match[2]


def _spellings(values: Iterable[str]) -> tuple[str, ...]:
    """Each secret as it is, and as it would stand in a URL or in JSON. The longest come first."""
    found = {
        spelling
        for value in values
        if len(value) >= MIN_LENGTH and value.isprintable() | ("\n" in value)
        for spelling in (
            value,
            quote(value),
            quote(value, safe=""),
            quote_plus(value),
            json.dumps(value)[1:-1],
        )
    }
    return tuple(sorted(found, key=len, reverse=True))
