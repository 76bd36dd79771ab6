"""What the application tells a tool. The model never sees or sets it."""

import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, cast

from typing_extensions import TypeVar

from handspan.types.calls import Span

if TYPE_CHECKING:
    from handspan.core.loop import Run

Deps = TypeVar("Deps", default=Any)
MakeDeps = Callable[[str | None, str | None], Any]  # (user, conversation) -> deps


class Spans(list[Span]):
    """Where `@traced` helpers put their spans, to be stored with the call that is running."""

    deps: Any = None  # so that they can leave it out
    begun = 0


SPANS: ContextVar[Spans | None] = ContextVar("handspan_spans", default=None)


@dataclass(slots=True)
class Context(Generic[Deps]):
    """Build one by hand to test a tool: `Context(deps=desk, user="ann")`."""

    deps: Deps = field(default=cast(Any, None), repr=False)
    user: str | None = None
    run_id: str = ""
    conversation: str | None = None
    call_id: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    run: "Run" = field(default=cast(Any, None), repr=False)  # for handspan's own tools and middleware

    @property
    def inner_run_id(self) -> str:
        """The id of the run that a sub-agent makes for this call."""
        return f"{self.run_id}/{self.call_id}"

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, in any process, and for no other call."""
        return hashlib.sha256(repr((self.user, self.run_id, self.call_id)).encode()).hexdigest()[:32]
