"""How long a server asks its client to wait."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """In seconds. The names in `headers` ignore case."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if (date := parsedate_tz(headers.get("retry-after"))) and 1970 <= date[0] <= 9999:
        return max(0.0, mktime_tz(date) - time.time())
    return None
