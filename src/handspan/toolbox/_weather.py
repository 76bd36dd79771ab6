"""Current weather from Open-Meteo, or from WeatherAPI.com where there is a key."""

import re
from typing import Any, Unpack

import msgspec

from handspan.toolbox._compact import compact
from handspan.toolbox._places import Place, best, readings
from handspan.toolbox._service import ServiceTool, one_text, present
from handspan.tools.base import Options
from handspan.types.errors import ToolError

_CONDITIONS = {
    0: "clear sky",
    1: "mostly clear",
    2: "partly cloudy",
    3: "overcast",
    45: "fog",
    48: "rime fog",
    51: "light drizzle",
    53: "moderate drizzle",
    55: "heavy drizzle",
    56: "light freezing drizzle",
    57: "heavy freezing drizzle",
    61: "light rain",
    63: "moderate rain",
    65: "heavy rain",
    66: "light freezing rain",
    67: "heavy freezing rain",
    71: "light snow",
    73: "moderate snow",
    75: "heavy snow",
    77: "snow grains",
    80: "light rain showers",
    81: "moderate rain showers",
    82: "heavy rain showers",
    85: "light snow showers",
    86: "heavy snow showers",
    95: "thunderstorm",
    96: "thunderstorm with light hail",
    99: "thunderstorm with heavy hail",
}


class _Geocoded(msgspec.Struct):
    results: list[Place] = []


class _Measured(msgspec.Struct):
    time: str = ""
    temperature_2m: float | None = None
    apparent_temperature: float | None = None
    relative_humidity_2m: int | float | None = None
    weather_code: int | None = None
    wind_speed_10m: float | None = None
    uv_index: float | None = None


class _OpenMeteo(msgspec.Struct):
    current: _Measured
    timezone: str | None = None


class _Location(msgspec.Struct):
    name: str
    region: str | None = None
    country: str | None = None
    localtime: str | None = None
    tz_id: str | None = None


class _Condition(msgspec.Struct):
    text: str = ""


class _Current(msgspec.Struct):
    temp_c: float
    condition: _Condition
    temp_f: float | None = None
    feelslike_c: float | None = None
    feelslike_f: float | None = None
    humidity: int | float | None = None
    wind_kph: float | None = None
    uv: float | None = None


class _WeatherApi(msgspec.Struct):
    location: _Location
    current: _Current


class Weather(ServiceTool):
    name = "weather"
    description = (
        "Get the current weather in a town. Input: its name, with its state or country if known. Output: the "
        "place that was found, conditions, temperature and feels-like in °C and °F, humidity, wind, UV index "
        "and local time. Use it for the weather now. Do not use it for forecasts, past weather or climate."
    )
    schema = one_text("city", "The town, such as 'Oslo' or 'Portland, Maine'.", 200)
    examples = {"Is it raining in Oslo?": {"city": "Oslo"}}
    key_variables = ("WEATHER_API_KEY",)

    async def look_up(self, city: str, /) -> dict[str, Any]:
        return await (self._weather_api(city) if self.key() else self._open_meteo(city))

    async def _weather_api(self, city: str) -> dict[str, Any]:
        if re.match(r"auto *:", city, re.IGNORECASE):  # "auto:ip" would give away where this machine is
            raise _not_found(city)
        reply = await self.ask("https://api.weatherapi.com/v1/current.json", {"key": self.key(), "q": city})
        if reply.status == 400 and re.search(r'"code"\s*:\s*1006\b', reply.text):
            raise _not_found(city)
        if not reply.ok:
            raise self.refusal("WeatherAPI.com", reply)
        found = msgspec.json.decode(reply.body, type=_WeatherApi)
        where, now = found.location, found.current
        return present(
            place=compact(", ".join(filter(None, (where.name, where.region, where.country))), 150),
            conditions=compact(now.condition.text, 80),
            temperature_c=now.temp_c,
            temperature_f=_fahrenheit(now.temp_c) if now.temp_f is None else now.temp_f,
            feels_like_c=now.feelslike_c,
            feels_like_f=_fahrenheit(now.feelslike_c) if now.feelslike_f is None else now.feelslike_f,
            humidity_percent=now.humidity,
            wind_kph=now.wind_kph,
            uv_index=now.uv,
            local_time=where.localtime,
            timezone=where.tz_id,
            source="WeatherAPI.com",
        )

    async def _open_meteo(self, city: str) -> dict[str, Any]:
        place = await self._locate(city)
        query = {
            "latitude": place.latitude,
            "longitude": place.longitude,
            "current": ",".join(name for name in _Measured.__struct_fields__ if name != "time"),
            "timezone": "auto",
        }
        reply = await self.ask("https://api.open-meteo.com/v1/forecast", query)
        if not reply.ok:
            raise self.refusal("Open-Meteo", reply)
        found = msgspec.json.decode(reply.body, type=_OpenMeteo)
        now = found.current
        if now.temperature_2m is None and now.weather_code is None:
            raise self.refusal("Open-Meteo", reply, f"it has no readings for {place}")
        return present(
            place=compact(str(place), 150),
            conditions=None if now.weather_code is None else _CONDITIONS.get(now.weather_code),
            temperature_c=now.temperature_2m,
            temperature_f=_fahrenheit(now.temperature_2m),
            feels_like_c=now.apparent_temperature,
            feels_like_f=_fahrenheit(now.apparent_temperature),
            humidity_percent=now.relative_humidity_2m,
            wind_kph=now.wind_speed_10m,
            uv_index=now.uv_index,
            local_time=now.time.replace("T", " "),
            timezone=found.timezone,
            source="Open-Meteo",
        )

    async def _locate(self, city: str) -> Place:
        """The geocoder matches bare names, so the regions are matched here."""
        elsewhere: list[Place] = []
        for name, regions in readings(city):
            query = {"name": name, "count": 100 if regions else 10, "language": "en"}
            reply = await self.ask("https://geocoding-api.open-meteo.com/v1/search", query)
            if not reply.ok:
                raise self.refusal("Open-Meteo", reply)
            places = msgspec.json.decode(reply.body, type=_Geocoded).results
            if place := best(places, name, regions):
                return place
            elsewhere = elsewhere or places
        raise _not_found(city, elsewhere[:5])


def _not_found(city: str, elsewhere: list[Place] | None = None) -> ToolError:
    if elsewhere:
        similar = compact("; ".join(dict.fromkeys(map(str, elsewhere))), 400)
        return ToolError(
            f"The place {city!r} was not found. If one of these is meant, ask for it: {similar}."
        )
    return ToolError(f"The place {city!r} was not found. Check the spelling, or try a larger town nearby.")


def _fahrenheit(celsius: float | None) -> float | None:
    return None if celsius is None else round(celsius * 9 / 5 + 32, 1)


def weather(
    *, api_key: str | None = None, base_url: str | None = None, **options: Unpack[Options]
) -> Weather:
    """The weather now. With `api_key` or `WEATHER_API_KEY` it asks WeatherAPI.com, and else Open-Meteo."""
    return Weather(base_url, api_key).configure(**options)
