"""Every error that handspan raises on purpose."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handspan.core.result import Result


class ConfigError(ValueError):
    """Something was set up wrongly. The message names the cause and the next step."""


class BadTool(ConfigError, TypeError):
    """A tool's signature, schema or options cannot work."""


class ToolError(Exception):
    """A tool's way to tell the model what went wrong."""


class InvalidArguments(ToolError):
    """The model's arguments do not fit the tool."""


class Unavailable(ToolError):
    """A service failed in a way that may pass, so a tool with `retries` tries again."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # the seconds that the service asked for


class OutcomeUnknown(ToolError):
    """An action was sent and no answer came, so it may or may not have happened."""


class RunError(Exception):
    """A run failed. `result` holds what was done so far."""

    result: "Result[Any]"


class RunPaused(RunError):
    """The run has no output yet, because a call waits for approval."""


class RunNotFound(RunError):
    """This user has no such run."""


class ConversationBusy(RunError):
    """Another run holds the conversation, or a call in it waits for an approver."""


class DecisionRefused(RunError):
    """A decision names no open call, or comes from someone who may not make it."""


class LimitExceeded(RunError):
    """The budget of tokens, cost or time is spent."""


class IncompleteAnswer(RunError):
    """The answer was cut off, filtered or refused."""


class InvalidOutput(RunError):
    """The model kept giving answers that do not fit the output type."""


class StoreError(RunError):
    """The store could not be read or written."""


class Blocked(RunError):
    """A guard stopped the run."""

    def __init__(self, reason: str, guard: str = "") -> None:
        super().__init__(reason)
        self.guard = guard

    def __str__(self) -> str:
        return f"Blocked by the guard {self.guard!r}: {self.args[0]}" if self.guard else str(self.args[0])


class ModelError(RunError):
    """The model gave no usable reply."""

    def __init__(
        self, message: str, *, status: int | None = None, retryable: bool = False, wait: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.wait = wait


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""
