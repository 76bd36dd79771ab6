"""The clock tool."""

import functools
import re
import unicodedata
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Unpack

from handspan.sources.direct import DirectTool
from handspan.tools.base import Options
from handspan.types.context import Context
from handspan.types.errors import ToolError

_OFFSET = re.compile(r"(?:utc|gmt)?\s*([+-])\s*(0?[0-9]|1[0-4])(?::?([0-5][0-9]))?", re.IGNORECASE)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class _Clock(DirectTool):
    name = "clock"
    description = (
        "Get the current date, time and weekday in a time zone. Use it when the time or today's date is "
        "asked for, but not for other dates."
    )
    schema = {
        "type": "object",
        "properties": {
            "timezone": {
                "type": "string",
                "description": "An IANA name such as Europe/Paris. Leave it out for local time.",
            }
        },
        "additionalProperties": False,
    }
    examples = {
        "What time is it in Chicago?": {"timezone": "America/Chicago"},
        "What is today's date?": {},
    }
    effect = "read"
    takes_context = False

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return super().validate({} if arguments == {"timezone": None} else arguments)

    def execute(self, ctx: Context[Any], /, timezone: str = "") -> str:
        zone = _zone(timezone.strip())
        now = datetime.now(UTC).astimezone(zone)
        return f"{_WEEKDAYS[now.weekday()]} {now.isoformat(' ', 'seconds')} ({zone or now.tzname()})"


def clock(**options: Unpack[Options]) -> DirectTool:
    """A tool that tells the date and time. It takes the options of `@tool`."""
    return _Clock().configure(**options)


def _zone(name: str) -> tzinfo | None:
    """Find a zone by its name, its city or its offset. None is the machine's own."""
    if name.lower() in ("", "local"):
        return None
    if offset := _OFFSET.fullmatch(name):
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(shift if offset[1] == "+" else -shift)
    wanted = _plain(name)
    if wanted in _zones():
        return zoneinfo.ZoneInfo(_zones()[wanted])
    cities = sorted(key for plain, key in _zones().items() if plain.endswith(f"/{wanted}"))
    if len({datetime.now(zoneinfo.ZoneInfo(key)).utcoffset() for key in cities}) == 1:
        return zoneinfo.ZoneInfo(cities[0])
    raise ToolError(
        f"There is no time zone {name[:60]!r}. Give an IANA name such as Asia/Shanghai or "
        "America/Los_Angeles, or an offset such as UTC+2."
    )


@functools.cache
def _zones() -> dict[str, str]:
    return {_plain(key): key for key in zoneinfo.available_timezones()}


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.lower().replace(" ", "_"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
