"""The seam between the loop and a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import msgspec

from handspan.types.messages import AssistantMessage, Call, Data, ModelMessage

# "again": the provider paused or spoiled the turn, and the same request may do better.
Stop = Literal["end", "length", "filtered", "refused", "again"]


class Usage(Data, frozen=True, omit_defaults=False):
    """Input includes cached and cache-written tokens; output includes reasoning. Cost is in US dollars."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Settings(Data, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the model should answer. `extra` is merged into the provider's request as it is."""

    max_tokens: int | None = None
    temperature: float | None = None
    reasoning: Literal["none", "minimal", "low", "medium", "high", "max"] | None = None
    tool_choice: str = "auto"  # or "none", "required", a tool's name; forced on the first turn only
    stop: tuple[str, ...] = ()
    cache: bool = True
    extra: dict[str, Any] = {}


class Example(Data, frozen=True):
    prompt: str
    arguments: dict[str, Any]


class ToolSpec(msgspec.Struct, frozen=True, eq=False):
    """What a model is told about a tool. Models keep their encoded form of it in `memo`."""

    name: str
    description: str
    schema: dict[str, Any]
    examples: tuple[Example, ...] = ()
    memo: dict[Any, Any] = {}


class Sink(Protocol):
    """Takes a reply as it streams. Call it on the run's event loop."""

    def text(self, text: str) -> None: ...

    def call(self, call: Call) -> None:
        """Take a call as soon as its arguments are whole. Calls come in the order of the reply."""

    def reset(self) -> None:
        """Drop all that came so far, because the request is being tried again."""


class Request(msgspec.Struct, frozen=True):
    """One model turn. Change a copy, with `msgspec.structs.replace`.

    `memo` lasts for the run, and `lasting_memo` perhaps for the conversation. `messages` mostly holds
    the same objects from turn to turn, so a model can keep their encoded forms there, checked by identity.
    """

    messages: Sequence[ModelMessage]
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    settings: Settings = Settings()
    output: ToolSpec | None = None  # the answer is JSON for this schema, whose root is an object
    sink: Sink | None = None  # set when the reply should stream
    memo: dict[Any, Any] = {}
    summarising: bool = False  # no turn of the conversation, but a request to shorten it
    lasting_memo: dict[Any, Any] = {}


class Reply(Data, frozen=True):
    """A model's turn. Call ids may be empty or repeated: the loop makes them unique."""

    message: AssistantMessage
    usage: Usage = Usage()
    stop: Stop = "end"
    model: str = ""  # "provider:name" of the model that answered, which prices are looked up by


class Model(ABC):
    """Anything that can take a turn. It holds no state of a run, and is shared between event loops."""

    name: str  # "provider:name"
    window: int | None = None  # in tokens; where None, the price list is asked
    free: bool = False

    @abstractmethod
    async def respond(self, request: Request) -> Reply:
        """Return a whole turn, or raise `ModelError` once retries are spent."""

    @property
    def candidates(self) -> Sequence["Model"]:
        """Every model that may answer in this one's place."""
        return (self,)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"
