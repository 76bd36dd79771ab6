"""What OpenAI's models accept, read from their names. Both of OpenAI's formats use it."""

import re

import msgspec

from handspan.models.codec import Json, plain_output, strict_output
from handspan.models.schemas import safe_name
from handspan.types.messages import Media
from handspan.types.model import Settings, ToolSpec


class Gpt(msgspec.Struct, frozen=True):
    version: tuple[int, int] = (0, 0)  # (0, 0) for any model that is not GPT
    reasons: bool = False
    takes_output: bool = True

    @classmethod
    def named(cls, model: str) -> "Gpt":
        match = re.match(r"(?:ft:)?gpt-(\d)(?:\.(\d+))?", model)
        version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
        reasons = bool(re.match(r"o\d", model)) or (version >= (5, 0) and "-chat" not in model)
        return cls(version, reasons, not re.match(r"gpt-3|gpt-4($|-)|o1-(mini|preview)", model))

    @property
    def known(self) -> bool:
        return self.reasons or self.version > (0, 0)

    def effort(self, settings: Settings) -> str | None:
        """The nearest effort that the model has."""
        effort = settings.reasoning
        if self.version > (0, 0) and not self.reasons:
            return None
        if effort == "max":
            return "xhigh" if self.version >= (5, 2) else "high"
        if self.reasons and effort in ("none", "minimal"):
            if self.version >= (5, 1):
                return "none" if effort == "none" else "low"
            return "minimal" if self.version == (5, 0) else "low"
        return effort

    def takes_temperature(self, effort: str | None) -> bool:
        return not self.reasons or effort == "none"


def output_format(output: ToolSpec) -> Json:
    strict = strict_output(output, all_required=True)
    schema = strict or plain_output(output)
    return {"name": safe_name(output.name), "schema": schema, "strict": strict is not None}


def data_url(file: Media) -> str:
    return f"data:{file.media_type};base64,{file.data}"
