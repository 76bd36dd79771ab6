"""Picks the place that "Portland, ME" or "Queenstown NZ" means, of those that a geocoder found by name."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import iso3166
import msgspec

# What people write that ISO 3166-1 does not list.
_COUNTRY_NAMES = {
    "AE": "uae, emirates",
    "CD": "drc, dr congo",
    "CI": "ivory coast",
    "CN": "prc",
    "CZ": "czech republic",
    "DE": "deutschland, ger",
    "ES": "espana",
    "GB": "uk, united kingdom, britain, great britain",
    "KR": "korea, south korea",
    "MM": "burma",
    "NL": "holland",
    "RU": "russia",
    "SA": "ksa",
    "TR": "turkey",
    "US": "united states, america",
    "VN": "vietnam",
    "ZA": "rsa",
}
_POSTAL_CODES = {
    "US": "AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut, "
    "DE Delaware, DC District of Columbia, DC Washington DC, FL Florida, GA Georgia, HI Hawaii, ID Idaho, "
    "IL Illinois, IN Indiana, IA Iowa, KS Kansas, KY Kentucky, LA Louisiana, ME Maine, MD Maryland, "
    "MA Massachusetts, MI Michigan, MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska, "
    "NV Nevada, NH New Hampshire, NJ New Jersey, NM New Mexico, NY New York, NC North Carolina, "
    "ND North Dakota, OH Ohio, OK Oklahoma, OR Oregon, PA Pennsylvania, RI Rhode Island, SC South Carolina, "
    "SD South Dakota, TN Tennessee, TX Texas, UT Utah, VT Vermont, VA Virginia, WA Washington, "
    "WV West Virginia, WI Wisconsin, WY Wyoming, FLA Florida, WVA West Virginia",
    "CA": "AB Alberta, BC British Columbia, MB Manitoba, NB New Brunswick, NL Newfoundland and Labrador, "
    "NS Nova Scotia, NT Northwest Territories, NU Nunavut, ON Ontario, PE Prince Edward Island, QC Quebec, "
    "SK Saskatchewan, YT Yukon",
    "AU": "ACT Australian Capital Territory, NSW New South Wales, NT Northern Territory, QLD Queensland, "
    "SA South Australia, TAS Tasmania, VIC Victoria, WA Western Australia",
}
_COUNTRIES = {*iso3166.countries_by_name, *iso3166.countries_by_alpha3}
_SURE, _LIKELY = 2, 1


class Place(msgspec.Struct):
    name: str
    latitude: float
    longitude: float
    country: str | None = None
    country_code: str | None = None
    admin1: str | None = None
    admin2: str | None = None
    admin3: str | None = None

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, self.admin1, self.country or self.country_code)))


def readings(text: str) -> Iterator[tuple[str, list[str]]]:
    """Ways to read the text as a name and the regions after it, the likeliest first."""
    name, *regions = [part.strip() for part in re.split(r"[,，、()]", text) if part.strip()] or [text]
    yield name, regions
    words = name.split()
    for cut in range(len(words) - 1, max(len(words) - 4, 0), -1):
        yield " ".join(words[:cut]), [" ".join(words[cut:]), *regions]


def best(places: Sequence[Place], name: str, regions: Sequence[str]) -> Place | None:
    """None unless a place lies in the regions. Among equals, the geocoder's order holds."""
    wanted = [region for region in (_plain(re.sub(r"\S*\d\S*", "", each)) for each in regions) if region]
    ranked = []
    for index, place in enumerate(places):
        fits = [_fit(place, region) for region in wanted]
        if all(fits):
            # With no region to go by, the geocoder knows best: it also matches "Munich" to "München".
            ranked.append((sum(fits), bool(wanted) and _plain(place.name) == _plain(name), -index))
    return places[-max(ranked)[2]] if ranked else None


def _fit(place: Place, region: str) -> int:
    code = (place.country_code or _country_code(place.country or "")).upper()
    areas = [_plain(area) for area in (place.admin1, place.country, place.admin2, place.admin3) if area]
    names = {*areas, *_country_names(code)}
    for entry in _POSTAL_CODES.get(code, "").split(", "):
        postal, _, state = _plain(entry).partition(" ")
        if state and state == _plain(place.admin1 or ""):
            names.add(postal)
    if region in names:
        return _SURE
    words = region.split()
    if any(" ".join(words[:cut]) in names and " ".join(words[cut:]) in names for cut in range(1, len(words))):
        return _SURE
    if region.upper() in _COUNTRIES or (len(region) == 2 and code in _POSTAL_CODES):
        return 0  # it names another place: "India" is not short for "Indiana"
    for area in areas:
        # Initials, a clipped name such as "Calif", or "Kerry" for "County Kerry".
        initials = "".join(word[0] for word in area.split() if word not in ("of", "and", "de", "do"))
        is_clipped = len(region) > 2 and area.startswith(region)
        if (len(region) > 1 and region == initials) or is_clipped or _core(area) == _core(region):
            return _LIKELY
    return 0


def _core(area: str) -> str:
    kinds = r"\b(?:county|co|state|province|region|prefecture|district|city|greater|republic|of)\b"
    return " ".join(re.sub(kinds, "", area).split()) or area


@functools.lru_cache(maxsize=256)
def _country_code(name: str) -> str:
    return next((code for code in iso3166.countries_by_alpha2 if _plain(name) in _country_names(code)), "")


def _country_names(code: str) -> list[str]:
    listed = iso3166.countries_by_alpha2.get(code)
    names = [code, *_COUNTRY_NAMES.get(code, "").split(", ")]
    return [_plain(name) for name in (*names, *((listed.name, listed.alpha3) if listed else ())) if name]


def _plain(text: str) -> str:
    letters = re.sub(r"[\u0300-\u036f.'’]", "", unicodedata.normalize("NFKD", text).casefold())
    return " ".join(word for word in re.findall(r"\w+", letters) if word != "the")
