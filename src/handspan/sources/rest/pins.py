"""Parameters whose values come from the application, and which the model never sees."""

from collections.abc import Mapping
from typing import Any

from handspan.runtime import threads
from handspan.runtime.nodes import suggest
from handspan.sources.http.expressions import CONTEXT_PATH, near_miss
from handspan.sources.http.templates import Template, Values, without_arguments
from handspan.sources.rest.operations import identity
from handspan.types.errors import ConfigError

_PLACES = ("path", "query", "header", "cookie", "body")


class Pin:
    def __init__(self, key: str, source: Any) -> None:
        self.key = key
        place, _, name = key.partition(":")
        self._place = place if place in _PLACES and name else None
        self._name = name if self._place else key
        _refuse_near_miss(source)
        self._source = source if callable(source) else without_arguments(Template(source), f"The pin {key!r}")

    def fits(self, place: str, name: str) -> bool:
        return self._place in (None, place) and identity(place, name) == identity(place, self._name)

    async def value(self, values: Values) -> Any:
        if isinstance(self._source, Template):
            found = self._source.fill(values)
        else:
            found = await threads.call(self._source, values.ctx)
        return values.given(list(found) if isinstance(found, tuple | set) else found, f"the pin {self.key!r}")


def _refuse_near_miss(source: Any) -> None:
    """Pinned to the word "user", every customer would be the same one."""
    if source == {"user": None}:  # as YAML reads {user} without quotes
        raise near_miss("{user}", "{{ user }}")
    if isinstance(source, str) and CONTEXT_PATH.fullmatch(path := source.strip().removeprefix("ctx.")):
        raise near_miss(source, f"{{{{ {path} }}}}")


class Pins:
    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise ConfigError('pin maps parameters to values: {"customer_id": "{{ user }}"}.')
        made = [Pin(str(key), source) for key, source in (given or {}).items()]
        self.all = sorted(made, key=lambda pin: ":" not in pin.key)  # "query:id" comes before "id"

    def find(self, place: str, name: str) -> Pin | None:
        return next((pin for pin in self.all if pin.fits(place, name)), None)

    def check(self, known: set[tuple[str, str]]) -> None:
        """A misspelt pin would leave the real parameter to the model."""
        for pin in self.all:
            if not any(pin.fits(place, name) for place, name in known):
                advice = suggest(pin.key, sorted({name for _, name in known})) if known else "Remove it."
                raise ConfigError(f"pin names {pin.key!r}, which no operation takes. {advice}")
