"""What Claude models accept, read from their names. Anthropic's format and Bedrock's both use it."""

import re

import msgspec

from handspan.models.codec import Json
from handspan.types.messages import AssistantMessage, UserMessage
from handspan.types.model import Request

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "max": 23000}


class Claude(msgspec.Struct, frozen=True):
    version: tuple[int, int]  # (0, 0) where the name does not say
    binds_thinking: bool  # thinking is good only after the very prefix that it was made for
    always_thinks: bool

    @classmethod
    def named(cls, model: str) -> "Claude":
        match = re.search(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?", model)
        version = (int(match[2]), int(match[3] or 0)) if match else (0, 0)
        top_tier = bool(match and match[1] in ("fable", "mythos"))
        binds = version >= ((5, 1) if top_tier else (5, 5))
        return cls(version, binds, binds or top_tier)

    @property
    def takes_output(self) -> bool:
        return self.version >= (4, 5)

    def takes_forced_choice(self, request: Request) -> bool:
        return not self.binds_thinking and request.settings.reasoning in (None, "none")

    def fields(self, request: Request, origin: str) -> Json:
        """The output cap, thinking and temperature, in Anthropic's own words."""
        settings = request.settings
        effort = settings.reasoning
        usual = 16384 if self.version >= (4, 5) else 8192 if self.version >= (3, 5) else 4096
        fields: Json = {"max_tokens": settings.max_tokens or usual}
        if effort == "none" and not self.always_thinks:
            if self.version >= (5, 0):
                fields["thinking"] = {"type": "disabled"}
        elif effort and self.version >= (4, 6):
            fields["thinking"] = {"type": "adaptive"}
            fields["output_config"] = {"effort": "low" if effort in ("none", "minimal") else effort}
        elif effort and _may_start_thinking(request, origin):
            fields["max_tokens"] = settings.max_tokens or usual + _BUDGETS[effort]
            # The budget is part of the cap, and must leave room for the answer.
            budget = max(1024, min(_BUDGETS[effort], fields["max_tokens"] * 3 // 4))
            if budget < fields["max_tokens"]:
                fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if self.binds_thinking:
            # Added tools, new instructions and compaction all change the prefix.
            binding = {"prefix_mismatch_behavior": "drop_block"}
            fields["thinking"] = {"type": "adaptive", "block_binding": binding}
        if settings.temperature is not None and self.version < (4, 7) and "thinking" not in fields:
            fields["temperature"] = settings.temperature
        return fields


def _may_start_thinking(request: Request, origin: str) -> bool:
    """Budgeted thinking cannot begin in the middle of a tool run, such as one that another model began."""
    first = None
    for message in reversed(request.messages):
        if isinstance(message, AssistantMessage):
            if not message.calls:
                break
            if message.native and message.native.provider == origin:
                return True
            first = message
        elif isinstance(message, UserMessage) and first:
            break
    return first is None
