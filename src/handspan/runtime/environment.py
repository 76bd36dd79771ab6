"""Tells cheaply whether the environment's variables have changed, so that what comes of them can be kept."""

import os


class _Seen:
    variables: object = None


def environment_now() -> object:
    """The same object for as long as no variable changes."""
    # Comparing the raw table takes a microsecond; reading `os.environ` decodes every entry.
    raw = os.environ._data  # type: ignore[attr-defined]
    if raw != (seen := _Seen.variables):
        seen = _Seen.variables = dict(raw)
    return seen
