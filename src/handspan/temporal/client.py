"""Starts, follows and approves runs that workers drive."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

import msgspec
import temporalio.client
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from handspan.agent import Agent
from handspan.core.result import Result
from handspan.core.state import fold
from handspan.events import ApprovalNeeded, Event, RunFinished, TextDelta, ToolFinished
from handspan.runtime.secrets import redact, register_secret
from handspan.stores.sql import SqlStore
from handspan.temporal import workflow
from handspan.temporal.workflow import Outcome, Request, RunWorkflow
from handspan.tools.values import to_text
from handspan.types import errors
from handspan.types import store as seam
from handspan.types.entries import CallFinished, Ended, Replied
from handspan.types.errors import ConfigError, ConversationBusy, RunError, RunNotFound
from handspan.types.messages import Prompt
from handspan.types.store import RunKey

POLL_SECONDS = 0.25


async def connect(
    agent: Agent[Any],
    address: str | None = None,
    *,
    namespace: str | None = None,
    task_queue: str | None = None,
) -> "Client":
    """Temporal's own settings apply, such as TEMPORAL_ADDRESS and TEMPORAL_API_KEY."""
    _shared_store(agent)
    config = ClientConfig.load_client_connect_config()
    address = config["target_host"] = address or config.get("target_host") or "localhost:7233"
    if namespace:
        config["namespace"] = namespace
    register_secret(config.get("api_key") or "")
    try:
        temporal = await temporalio.client.Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        raise RunError(
            redact(f"Temporal cannot be reached at {address}. Start it, or give its host:port. {error}")
        ) from None
    return Client(agent, temporal, task_queue)


class Client:
    """Of the agent it uses only the name, the store and the output type."""

    def __init__(
        self, agent: Agent[Any], temporal: temporalio.client.Client, task_queue: str | None = None
    ) -> None:
        self.agent = agent
        self.store = _shared_store(agent)
        self.temporal = temporal
        self.task_queue = task_queue or f"handspan-{agent.name}"

    async def start(
        self,
        prompt: Prompt,
        *,
        user: str | None = None,
        conversation: str | None = None,
        history: Iterable[Any] | None = None,
        run_id: str | None = None,
    ) -> "RemoteRun":
        """Queue a run. The same `run_id` twice, for one `user`, is one run."""
        checked = self.agent._starter(
            prompt, user=user, conversation=conversation, history=history, run_id=run_id
        )
        key = checked.run.key
        started = await self._queue(Request(self.agent.name, key, checked.prompt, checked.history))
        return started or self.attach(key.run_id, user=user)

    async def resume(
        self,
        run_id: str,
        *,
        user: str | None = None,
        by: str | None = None,
        approve: Iterable[str] = (),
        deny: Mapping[str, str] | None = None,
        results: Mapping[str, Any] | None = None,
    ) -> "RemoteRun":
        """Queue decisions. The worker checks them, so a refusal comes from `result()`."""
        checked = self.agent._resumer(run_id, user=user, by=by, approve=approve, deny=deny, results=results)
        stored = await self.store.run(run_id, user=user)
        request = Request(
            self.agent.name,
            RunKey(user, run_id, stored.info.conversation if stored else None),
            by=by,
            approve=tuple(each.call_id for each in checked.decisions if each.verdict == "approved"),
            deny={id: redact(str(reason or "")) for id, reason in (deny or {}).items()},
            results={id: _as_data(value) for id, value in (results or {}).items()},
        )
        deadline = time.monotonic() + seam.BUSY_SECONDS
        while not (started := await self._queue(request)):
            if time.monotonic() > deadline:
                raise ConversationBusy(f"The run {run_id!r} is still in use. Try again later.")
            await asyncio.sleep(POLL_SECONDS)
        return started

    def attach(self, run_id: str, *, user: str | None = None) -> "RemoteRun":
        """A run that any client has queued."""
        key = RunKey(user, run_id)
        return RemoteRun(
            self, key, self.temporal.get_workflow_handle(self._workflow_id(key), result_type=Outcome)
        )

    def _workflow_id(self, key: RunKey) -> str:
        digest = hashlib.sha256(ascii((key.user, key.run_id)).encode()).hexdigest()
        return f"{self.task_queue}-{digest[:32]}"

    async def _queue(self, request: Request) -> "RemoteRun | None":
        """None if a workflow for this run is already under way."""
        ticket = await self.store.post(request.key, request)
        try:
            with _reaching_temporal():
                handle = await self.temporal.start_workflow(
                    RunWorkflow.run,
                    ticket,
                    id=self._workflow_id(request.key),
                    task_queue=self.task_queue,
                    task_timeout=timedelta(seconds=workflow.HEARTBEAT_SECONDS),
                )
        except (WorkflowAlreadyStartedError, RunError) as error:
            await self.store.discard(ticket)
            if isinstance(error, RunError):
                raise
            return None
        return RemoteRun(self, request.key, handle)


class RemoteRun:
    def __init__(
        self, client: Client, key: RunKey, handle: temporalio.client.WorkflowHandle[Any, Any]
    ) -> None:
        self.run_id = key.run_id
        self.workflow_id = handle.id
        self._client = client
        self._user = key.user
        self._handle = handle

    async def result(self) -> Result[Any]:
        """Wait until the run ends or pauses. A failed run raises its `RunError`."""
        outcome = await self._outcome()
        result = await self._stored(
            "failed" if outcome and outcome.error else None if outcome else "cancelled"
        )
        if outcome and outcome.error:
            kind = getattr(errors, outcome.error, RunError)
            error = kind(outcome.message or result.error)
            error.result = result
            raise error
        return result

    async def __aiter__(self) -> AsyncIterator[Event]:
        """What the store has of the run, from its start: a turn's text at once, and each finished call."""
        finishing, seen, finished = asyncio.ensure_future(self.result()), 0, False
        try:
            while not finished:
                finished = bool((await asyncio.wait([finishing], timeout=POLL_SECONDS))[0])
                stored = await self._client.store.run(self.run_id, user=self._user)
                for entry in stored.entries[seen:] if stored else ():
                    seen += 1
                    if isinstance(entry, CallFinished):
                        yield ToolFinished(entry.call)
                    elif isinstance(entry, Replied) and entry.reply.message.content:
                        yield TextDelta(entry.reply.message.content)
            result = finishing.result()
            for pending in result.pending:
                yield ApprovalNeeded(pending, self.run_id)
            yield RunFinished(result)
        finally:
            finishing.cancel()

    async def cancel(self) -> None:
        with _reaching_temporal():
            await self._handle.cancel()

    async def _outcome(self) -> Outcome | None:
        """None if it was cancelled."""
        try:
            with _reaching_temporal():
                outcome: Outcome = await self._handle.result()
        except temporalio.client.WorkflowFailureError as error:
            if isinstance(error.cause, CancelledError):
                return None
            return Outcome("RunError", f"The run's workflow stopped: {error.cause}. Resume the run.")
        return outcome

    async def _stored(self, status: Any) -> Result[Any]:
        store, parser = self._client.store, self._client.agent._setup.output
        if (stored := await store.run(self.run_id, user=self._user)) is None:
            if status is None:
                raise RunNotFound(f"The run {self.run_id!r} has been deleted.")
            return Result(self.run_id, status, fold(()), None)
        entries, info = list(stored.entries), stored.info
        if status == "cancelled" and info.status in ("completed", "limited", "paused"):
            status = None  # the cancel came too late, or before a resume began
        while status is None and not isinstance(entries[-1], Ended):  # someone has resumed it since
            entries.pop()
        earlier = await store.earlier(RunKey(info.user, info.run_id, info.conversation))
        state = fold([*earlier, *entries])
        status = status or (state.ended and state.ended.status)
        output = state.answer if status in ("completed", "limited") else None
        return Result(
            self.run_id, status, state, parser.parse(output) if parser and output else output, info.error
        )


def _shared_store(agent: Agent[Any]) -> SqlStore:
    if not isinstance(agent.store, SqlStore):
        raise ConfigError(
            "On Temporal, clients and workers share a store. Give the agent store='postgresql://…'."
        )
    return agent.store


def _as_data(value: Any) -> Any:
    text = redact(to_text(value))
    with contextlib.suppress(msgspec.DecodeError):  # masking a number breaks the JSON
        return text if isinstance(value, str) else msgspec.json.decode(text)
    return text


@contextlib.contextmanager
def _reaching_temporal() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        kind = RunNotFound if error.status == RPCStatusCode.NOT_FOUND else RunError
        raise kind(redact(f"Temporal said: {error}. Check the run's id, user= and the namespace.")) from None
