"""The facade: a model, instructions and tools, and the ways to run them."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypedDict, Unpack, overload

import msgspec
from typing_extensions import TypeVar

from handspan.core.decisions import may_approve, read_decisions
from handspan.core.driver import Driver
from handspan.core.execution import report
from handspan.core.inputs import check_ids, new_run_id, read_history, user_message
from handspan.core.loop import Run
from handspan.core.output import output_for
from handspan.core.result import Result
from handspan.core.setup import Instructions, Setup
from handspan.core.single import call_once
from handspan.models import ModelSpec, get_model
from handspan.run import RunStream
from handspan.runtime import threads
from handspan.stores import MemoryStore, get_store
from handspan.subagent import SubAgent
from handspan.sync import SyncRunStream, wait
from handspan.tools.base import Options, Source, Tool
from handspan.tools.toolset import Toolset, as_tools
from handspan.tools.values import to_text
from handspan.types.calls import ToolCall
from handspan.types.context import MakeDeps
from handspan.types.errors import ConfigError
from handspan.types.limits import Limits
from handspan.types.messages import Call, Prompt
from handspan.types.middleware import Middleware
from handspan.types.model import Model, Settings
from handspan.types.store import RunKey, Store, Waiting

T = TypeVar("T", default=str)


_SETTINGS = Settings()
_LIMITS = Limits()


class Parts(TypedDict, total=False):
    name: str
    instructions: Instructions
    tools: Iterable[Any]
    settings: Settings | Mapping[str, Any]
    limits: Limits
    middleware: Iterable[Middleware]
    store: Store | str | None


class RunOptions(TypedDict, total=False):
    user: str | None
    conversation: str | None
    history: Iterable[Any] | None
    deps: Any
    run_id: str | None
    untrusted: str | None  # names the source of a prompt or history that is not the user's own


class ResumeOptions(TypedDict, total=False):
    user: str | None
    by: str | None
    deps: Any
    approve: Iterable[str]
    deny: Mapping[str, str] | None
    results: Mapping[str, Any] | None


class Agent(Generic[T]):
    """Immutable, cheap to build, and safe to share between threads and tasks."""

    __slots__ = ("__orig_class__", "__weakref__", "_setup")

    @overload
    def __init__(self: "Agent[str]", model: ModelSpec, **parts: Unpack[Parts]) -> None: ...
    @overload
    def __init__(self, model: ModelSpec, *, output: type[T], **parts: Unpack[Parts]) -> None: ...
    @overload
    def __init__(self: "Agent[Any]", model: ModelSpec, *, output: object, **parts: Unpack[Parts]) -> None: ...
    def __init__(
        self,
        model: ModelSpec,
        *,
        name: str = "agent",
        instructions: Instructions = "",
        tools: Iterable[Any] = (),
        output: Any = str,
        settings: Settings | Mapping[str, Any] = _SETTINGS,
        limits: Limits = _LIMITS,
        middleware: Iterable[Middleware] = (),
        store: Store | str | None = None,
    ) -> None:
        items = as_tools(tools)
        if type(limits) is not Limits:
            limits = _convert(limits, Limits, "limits")
        if type(instructions) is not str and not callable(instructions):
            raise ConfigError("instructions must be text, or a function of the context that returns text.")
        self._setup = Setup(
            get_model(model),
            name,
            instructions,
            items,
            Toolset.of(items),
            None if output is str or output is None else output_for(output),
            settings if type(settings) is Settings else _convert(settings, Settings, "settings"),
            limits,
            _checked_middleware(middleware) if middleware else (),
            get_store(store),
        )

    async def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[T]:
        """Answer a prompt. The same `run_id` twice, for one `user`, is one run."""
        return await self._starter(prompt, **options).drive()

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunStream[T]:
        return RunStream(self._starter(prompt, **options))

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[T]:
        """Go on with a run that paused, failed or lost its process. `by` decides; the owner by default."""
        return await self._resumer(run_id, **options).drive()

    def stream_resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> RunStream[T]:
        return RunStream(self._resumer(run_id, **options))

    def run_sync(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[T]:
        return wait(self.run(prompt, **options))

    def stream_sync(self, prompt: Prompt, **options: Unpack[RunOptions]) -> SyncRunStream[T]:
        return SyncRunStream(self._starter(prompt, **options))

    def resume_sync(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[T]:
        return wait(self.resume(run_id, **options))

    def stream_resume_sync(self, run_id: str, **options: Unpack[ResumeOptions]) -> SyncRunStream[T]:
        return SyncRunStream(self._resumer(run_id, **options))

    async def list_tools(self, *, user: str | None = None, deps: Any = None) -> list[Tool]:
        """The tools that the model sees at the start of a conversation."""
        run = Run(self._setup, RunKey(user, ""), deps)
        await run.load_tools()
        return list(run.toolset.by_name.values())

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any] | str | None = None,
        *,
        user: str | None = None,
        deps: Any = None,
        approve: bool = False,
        by: str | None = None,
    ) -> ToolCall:
        """Make one call through every check, with no model. Unless `approve`, one that needs it is denied."""
        setup = msgspec.structs.replace(self._setup, store=MemoryStore())
        run = Run(setup, RunKey(user, new_run_id()), deps)
        return await call_once(run, Call.parse("call_1", name, to_text(arguments or {})), approve, by)

    async def inbox(self, *, by: str | None, deps: MakeDeps | None = None) -> list[Waiting]:
        """The waiting calls that `by` may approve, across users. `deps` is (user, conversation) -> deps."""
        found = []
        for waiting in await self.store.pending():
            if waiting.agent == self.name and (waiting.call.needs_approver or waiting.user == by):
                try:
                    owners = await threads.call(deps, waiting.user, waiting.conversation) if deps else None
                except Exception as error:  # one owner's trouble must not hide the others' requests
                    report(f"The deps of run {waiting.run_id!r} failed", error)
                    continue
                run = Run(self._setup, RunKey(waiting.user, waiting.run_id, waiting.conversation), owners)
                if await may_approve(run, waiting.call.id, by):
                    found.append(waiting)
        return found

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as a tool, with a description or other options. In `tools`, the agent alone will do."""
        return SubAgent(lambda: self._setup).configure(**options)

    def replace(self, **changes: Any) -> "Agent[T]":
        """A copy with some parts changed, such as `agent.replace(model="local")`."""
        parts = {name: getattr(self, name) for name in ("model", "output", *Parts.__annotations__)}
        return Agent(**parts | changes)

    @property
    def model(self) -> Model:
        return self._setup.model

    @property
    def name(self) -> str:
        return self._setup.name

    @property
    def instructions(self) -> Instructions:
        return self._setup.instructions

    @property
    def tools(self) -> tuple[Tool | Source, ...]:
        return self._setup.tools

    @property
    def output(self) -> Any:
        return self._setup.output.kind if self._setup.output else str

    @property
    def settings(self) -> Settings:
        return self._setup.settings

    @property
    def limits(self) -> Limits:
        return self._setup.limits

    @property
    def middleware(self) -> tuple[Middleware, ...]:
        return self._setup.middleware

    @property
    def store(self) -> Store:
        return self._setup.store

    def __repr__(self) -> str:
        return f"<Agent {self.name} on {self.model.name}>"

    def _starter(
        self,
        prompt: Prompt,
        *,
        user: str | None = None,
        conversation: str | None = None,
        history: Iterable[Any] | None = None,
        deps: Any = None,
        run_id: str | None = None,
        untrusted: str | None = None,
    ) -> Driver:
        check_ids(user=user, conversation=conversation, run_id=run_id)
        if history is not None and conversation is not None:
            raise ConfigError(
                "Pass conversation= for a stored conversation, or history= for your own; not both."
            )
        run = Run(self._setup, RunKey(user, run_id or new_run_id(), conversation), deps)
        return Driver(
            run, user_message(prompt, untrusted), read_history(history) if history else (), fresh=not run_id
        )

    def _resumer(
        self,
        run_id: str,
        *,
        user: str | None = None,
        by: str | None = None,
        deps: Any = None,
        approve: Iterable[str] = (),
        deny: Mapping[str, str] | None = None,
        results: Mapping[str, Any] | None = None,
    ) -> Driver:
        check_ids(user=user, by=by, run_id=run_id or "")
        decisions = read_decisions(user if by is None else by, approve, deny, results)
        return Driver(Run(self._setup, RunKey(user, run_id), deps), decisions=decisions)


def _checked_middleware(middleware: Iterable[Middleware]) -> tuple[Middleware, ...]:
    layers = tuple(middleware)
    for layer in layers:
        if not isinstance(layer, Middleware):
            raise ConfigError(f"{layer!r} is not middleware. Pass an instance of a Middleware subclass.")
    return layers


def _convert(given: object, kind: Any, name: str) -> Any:
    try:
        return msgspec.convert(given or {}, kind)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{name}: {error}. The fields are: {', '.join(kind.__struct_fields__)}.") from None
