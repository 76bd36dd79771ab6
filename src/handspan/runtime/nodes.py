"""Values from a file that a person wrote. Each knows its line, so every error can name it."""

import difflib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from handspan.runtime.documents import MAX_BYTES, parse_document, read_bytes
from handspan.runtime.secrets import redact
from handspan.runtime.yaml_data import Places, Trail
from handspan.types.errors import ConfigError


def read_node(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES) -> "Node":
    """Read a JSON or YAML file. A repeated key is an error."""
    places: Places = {}
    name = os.fspath(path)
    return Node(parse_document(read_bytes(path, max_bytes), name, places), name, places)


def suggest(word: str, known: Collection[str]) -> str:
    """The sentence that follows "unknown ...": the nearest known word, or the first 30."""
    by_lower = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower()[:100], by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from: {', '.join(list(known)[:30])}{', …' if len(known) > 30 else '.'}"


@dataclass(frozen=True, slots=True)
class Node:
    value: Any
    file: str
    places: Places = field(repr=False)
    trail: Trail = ()

    def __getitem__(self, key: str | int) -> "Node":
        return Node(self.value[key], self.file, self.places, (*self.trail, key))

    def __contains__(self, key: str) -> bool:
        return type(self.value) is dict and key in self.value

    def __iter__(self) -> Iterator["Node"]:
        """The items of a list, or the values of a mapping."""
        return map(self.__getitem__, self.value if type(self.value) is dict else range(len(self.value)))

    def items(self) -> Iterator[tuple[str, "Node"]]:
        return zip(self.value, self, strict=True)

    @property
    def line(self) -> int:
        trail = self.trail
        while trail and trail not in self.places:  # inside an alias
            trail = trail[:-1]
        return self.places.get(trail, (1,))[0]

    @property
    def text(self) -> str:
        """A scalar as it was written: `1.10` is "1.10", where `value` is 1.1."""
        written = self.places.get(self.trail, (0, None))[1]
        return str(self.value) if written is None or type(self.value) is str else written

    def error(self, problem: str) -> ConfigError:
        return ConfigError(redact(f"{self.file}, line {self.line}: {problem}"))

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Put this file and line before any `ConfigError` from inside that does not name the file yet."""
        try:
            yield
        except ConfigError as error:
            if str(error).startswith(f"{self.file}, line "):
                raise
            raise self.error(str(error)) from error

    def check_keys(self, known: Collection[str], required: Collection[str] = ()) -> None:
        if type(self.value) is not dict:
            raise self.error(f"expected 'key: value' pairs here, with keys from: {', '.join(known)}.")
        for key in self.value:
            if key not in known:
                raise self[key].error(f"unknown key {key[:80]!r}. {suggest(key, known)}")
        for key in required:
            if key not in self.value:
                raise self.error(f"the key {key!r} is missing. Add it.")
