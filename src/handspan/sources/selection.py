"""Chooses, names and configures the tools of a source that has many."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from handspan.runtime.nodes import suggest
from handspan.tools.base import Options, Tool
from handspan.types.errors import ConfigError

MAX_NAME = 64

_SAFE_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")

Patterns = str | Sequence[str]


class Offer(NamedTuple):
    """A tool under the name that its source gave it, which need be neither safe nor unique."""

    tool: Tool
    aliases: Sequence[str] = ()  # other names for this one tool, such as "GET /pets"
    groups: Sequence[str] = ()  # "kind:value", such as "tag:pets"


@dataclass(frozen=True, kw_only=True)
class Selection:
    include: Patterns | None = None
    exclude: Patterns | None = None
    prefix: str = ""
    trusted: bool | None = None  # None: each tool stays as its source marked it
    options: Options = field(default_factory=Options)
    overrides: Mapping[str, Options] | None = None

    def __post_init__(self) -> None:
        for option in ("name", "description", "examples"):
            if option in self.options:
                raise ConfigError(f"{option}= fits one tool only. Use overrides={{tool: {{{option!r}: …}}}}.")
        for options in (self.options, *(self.overrides or {}).values()):
            if not isinstance(options, Mapping):
                raise ConfigError("overrides maps a tool's name to options: {'refund': {'approval': True}}.")
            for key in options:
                if key not in Options.__optional_keys__:
                    raise ConfigError(f"There is no option {key!r}. {suggest(key, Options.__annotations__)}")

    def apply(self, offers: Iterable[Offer]) -> list[Tool]:
        """Return configured copies. A tool's name does not depend on which others are chosen."""
        named = self._named(list(offers))
        chosen = set(named) if self.include is None else _matching("include", self.include, named)
        chosen -= _matching("exclude", self.exclude or (), named)
        own = {name: Options() for name in named}
        found = [(_matching("overrides", key, named), given) for key, given in (self.overrides or {}).items()]
        for names, given in sorted(found, key=lambda pair: -len(pair[0])):  # the narrowest has the last word
            for name in names:
                own[name].update(given)
        return [self._configured(named[name].tool, name, own[name]) for name in named if name in chosen]

    def _named(self, offers: list[Offer]) -> dict[str, Offer]:
        joint = "_" if self.prefix[-1:].isalnum() else ""
        wanted = [f"{self.prefix}{joint}{offer.tool.name}" for offer in offers]
        return dict(zip(safe_names(wanted), offers, strict=True))

    def _configured(self, tool: Tool, name: str, own: Options) -> Tool:
        options = self.options.copy()
        if self.trusted is not None:
            options.setdefault("untrusted", not self.trusted)
        # Given for a whole source, these two mean "wherever that is safe".
        effect = own.get("effect", options.get("effect", tool.effect))
        if effect != "read":
            options.pop("cache", None)
        if effect == "write":
            options.pop("retries", None)
        options["name"] = name
        return tool.configure(**(options | own))


def safe_names(wanted: Sequence[str], *, keys: bool = False) -> list[str]:
    """Distinct names that every provider takes, for tools or property `keys`. A safe one is kept."""
    safe = [name if keys and _SAFE_KEY.fullmatch(name) else _safe(name) for name in wanted]
    kept = {name for name, before in zip(safe, wanted, strict=True) if name == before}
    taken: dict[str, None] = {}
    copies: dict[str, int] = {}
    for base, before in zip(safe, wanted, strict=True):
        name = base
        while name in taken or (name in kept and name != before):
            copies[base] = copies.get(base, 1) + 1
            name = f"{base[: MAX_NAME - 1 - len(str(copies[base]))]}_{copies[base]}"
        taken[name] = None
    return list(taken)


def _safe(name: str) -> str:
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    plain = "_".join(re.findall(r"[A-Za-z0-9_-]+", plain)) or "unnamed"
    plain = plain if re.match("[A-Za-z_]", plain) else f"_{plain}"
    if len(plain) <= MAX_NAME:
        return plain
    return f"{plain[: MAX_NAME - 9]}_{zlib.crc32(plain.encode()):08x}"


def _matching(option: str, patterns: Patterns, named: Mapping[str, Offer]) -> set[str]:
    matched: set[str] = set()
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        found = {name for name, offer in named.items() if _fits(pattern, _names(name, offer))} or {
            name for name, offer in named.items() if _fits(pattern.casefold(), _groups(offer))
        }
        if not found:
            known = {each for name, offer in named.items() for each in (name, *offer.aliases, *offer.groups)}
            advice = suggest(pattern, sorted(known)) if known else "There are none."
            raise ConfigError(f"{option} names {pattern!r}, which matches no tool. {advice}")
        matched |= found
    return matched


def _names(name: str, offer: Offer) -> list[str]:
    return [name, offer.tool.name, *offer.aliases]


def _groups(offer: Offer) -> list[str]:
    return [each.casefold() for group in offer.groups for each in (group, group.partition(":")[2])]


def _fits(pattern: str, names: list[str]) -> bool:
    return pattern in names or ("*" in pattern and any(fnmatchcase(name, pattern) for name in names))
