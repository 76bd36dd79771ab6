"""Cuts names and prose in any script into words."""

import re
import unicodedata

# Scripts written without spaces: Thai, Lao, Burmese, Khmer, kana and Han.
UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff]+)")

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0970-\u0dff])+")  # Indic vowel signs are not \w


def spaced(name: str) -> str:
    """`getHTTPStatus` and `get_http.status` as words with spaces between them."""
    return " ".join(_WORD.findall(_HUMP.sub(" ", name))) if name.isascii() else name.replace("_", " ")


def words(text: str) -> list[str]:
    """In lower case. Where a script has no spaces, each pair of neighbouring characters stands for a word."""
    parts = UNSPACED.split(_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold())
    found: list[str] = []
    for position, part in enumerate(parts):
        if position % 2:
            found += [part[start : start + 2] for start in range(max(len(part) - 1, 1))]
        else:
            found += _WORD.findall(part)
    return found
