from datetime import UTC, datetime, timedelta

import pytest

from handspan.toolbox._clock import clock
from handspan.types.errors import ToolError


@pytest.mark.parametrize(
    ("timezone", "hours", "label"),
    [
        ("Asia/Tokyo", 9, "Asia/Tokyo"),
        (" asia/kolkata ", 5.5, "Asia/Kolkata"),
        ("São Paulo", -3, "America/Sao_Paulo"),
        ("utc", 0, "UTC"),
        ("GMT+2", 2, "UTC+02:00"),
        ("-03:30", -3.5, "UTC-03:30"),
    ],
)
def test_it_tells_the_time_in_a_zone(timezone, hours, label):
    before = datetime.now(UTC).replace(microsecond=0)
    weekday, day, time, zone = clock().execute(None, timezone=timezone).split()
    told = datetime.fromisoformat(f"{day} {time}")
    assert before <= told <= datetime.now(UTC)
    assert (told.utcoffset(), weekday, zone) == (timedelta(hours=hours), f"{told:%A}", f"({label})")


def test_the_default_is_the_machines_zone():
    _, day, time, *_ = clock().execute(None, **clock().validate({})).split()
    assert datetime.fromisoformat(f"{day} {time}").utcoffset() == datetime.now().astimezone().utcoffset()


@pytest.mark.parametrize(
    "timezone", ["Mars/Olympus", "../secrets", "Asia", "UTC+25", "\0", "x" * 10_000], ids=len
)
def test_an_unknown_zone_is_explained(timezone):
    with pytest.raises(ToolError, match="Give an IANA name"):
        clock().execute(None, timezone=timezone)


async def test_it_can_be_awaited_and_takes_null_for_no_zone():
    assert (await clock()(timezone="Asia/Tokyo")).endswith("+09:00 (Asia/Tokyo)")
    assert (await clock()(timezone=None)).split()[-1] == (await clock()()).split()[-1]
