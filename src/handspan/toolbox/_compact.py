"""Shortens text for a model."""

import unicodedata


def compact(text: str, limit: int) -> str:
    """Collapse white space, and cut at a word so that the result, with its "…", fits `limit` characters."""
    text = " ".join(text.split())
    if len(text) <= limit:
        return text
    if limit < 1:
        return ""
    end = text.rfind(" ", 0, limit)
    if end < 0 or limit - end > 30:  # no word is that long: this is a link, or a script with no spaces
        end = limit - 1
        while end > 0 and unicodedata.category(text[end]).startswith("M"):
            end -= 1  # a letter keeps its accents
    return f"{text[:end]}…"
