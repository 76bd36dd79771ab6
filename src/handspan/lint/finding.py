"""What the linter reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    tool: str
    level: Literal["error", "warning"]
    rule: str
    message: str
    fix: str
