"""The state behind a tool's `rate` and `cache`. Both last for the process."""

import re
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Any

CACHE_SECONDS = 300.0
CACHE_ENTRIES = 1024

_RATE = re.compile(r"(\d+) *(?:/|per) *(\d*) *(s|sec|second|m|min|minute|h|hour|d|day)s?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class RateLimit:
    """A sliding window for each user."""

    def __init__(self, calls: int, seconds: float) -> None:
        self.calls = calls
        self.seconds = seconds
        self._recent: OrderedDict[str | None, deque[float]] = OrderedDict()
        self._lock = threading.Lock()

    @classmethod
    def parse(cls, rate: object) -> "RateLimit | None":
        if isinstance(rate, str) and (found := _RATE.fullmatch(rate.strip().lower())):
            rate = (int(found[1]), int(found[2] or 1) * _UNIT_SECONDS[found[3][0]])
        match (rate, 60) if isinstance(rate, int) else rate:
            case (int(calls), int(seconds) | float(seconds)) if calls > 0 and seconds > 0:
                return cls(calls, seconds)
        return None

    def take(self, user: str | None) -> float:
        """Count a call and return 0, or return the seconds until one is allowed."""
        now = time.monotonic()
        with self._lock:
            while self._recent and next(iter(self._recent.values()))[-1] <= now - self.seconds:
                self._recent.popitem(last=False)
            times = self._recent.setdefault(user, deque(maxlen=self.calls))
            if len(times) == self.calls and times[0] > now - self.seconds:
                return times[0] + self.seconds - now
            times.append(now)
            self._recent.move_to_end(user)
            return 0.0


class Cache:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds or CACHE_SECONDS
        self._values: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """Return the value, or raise `KeyError`."""
        expires, value = self._values[key]
        if expires < time.monotonic():
            raise KeyError(key)
        return value

    def put(self, key: Hashable, value: Any) -> None:
        with self._lock:
            self._values[key] = (time.monotonic() + self._seconds, value)
            self._values.move_to_end(key)
            if len(self._values) > CACHE_ENTRIES:
                self._values.popitem(last=False)
