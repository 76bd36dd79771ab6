"""Keeps known secrets out of text that reaches a model, a store, a span, a log or an error."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[redacted]"
# Shorter values, such as "postgres", are ordinary words too.
MIN_LENGTH = 12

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
    # Comparing the raw table takes a microsecond; reading `os.environ` decodes every entry.
    raw = os.environ._data  # type: ignore[attr-defined]
    if raw != _Known.environment:
        seen = dict(raw)
        _Known.spellings = _spellings([*_Known.configured, *_environment_secrets()])
        _Known.environment = seen
    if len(text) >= MIN_LENGTH:
        for secret in _Known.spellings + RUN_SECRETS.get():
            if secret in text:
                text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text) if "@" in text else text


def secrets_in(deps: object) -> tuple[str, ...]:
    """Find the `SecretStr` values near the top of the application's deps."""
    types = sys.modules.get("pydantic.types")
    return _spellings(_secret_values(deps, types.SecretStr, depth=3)) if types and deps is not None else ()


def _secret_values(value: Any, secret_type: Any, depth: int) -> Iterator[str]:
    if issubclass(type(value), secret_type):
        yield value.get_secret_value()
    elif depth and not issubclass(type(value), str | int | float | list | type):
        for child in islice(_children(value), 64):
            yield from _secret_values(child, secret_type, depth - 1)


def _children(value: Any) -> Iterable[Any]:
    if type(value) is dict:
        return tuple(islice(value.values(), 64))
    if issubclass(type(value), tuple):
        return tuple(value[:64])
    try:
        return tuple(object.__getattribute__(value, "__dict__").values())
    except AttributeError:
        return (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))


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
