"""The activity that drives a run, through the same `run` and `resume` as any other caller."""

import asyncio
from datetime import timedelta
from typing import Any

import msgspec
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from handspan.runtime import threads
from handspan.runtime.secrets import redact
from handspan.temporal import workflow
from handspan.temporal.client import Client
from handspan.temporal.workflow import Outcome, Request, RunWorkflow
from handspan.types.context import MakeDeps
from handspan.types.errors import ConfigError, ConversationBusy, RunError, RunNotFound, StoreError


def make_worker(client: Client, *, deps: MakeDeps | None = None, **options: Any) -> Worker:
    """A Temporal worker for the client's agent and task queue. `options` go to Temporal's `Worker`."""
    activities = _Activities(client, deps)
    defaults: dict[str, Any] = {
        "graceful_shutdown_timeout": timedelta(seconds=30),
        # A cancel reaches an activity only in the answer to a heartbeat.
        "max_heartbeat_throttle_interval": timedelta(seconds=workflow.HEARTBEAT_SECONDS / 5),
        "max_concurrent_workflow_tasks": 10,  # more would time out waiting, on a busy machine
        "max_cached_workflows": 0,  # else each step waits for the worker that made the last, though it died
    }
    return Worker(
        client.temporal,
        task_queue=client.task_queue,
        workflows=[RunWorkflow],
        activities=[activities.drive, activities.discard],
        **defaults | options,
    )


class _Activities:
    def __init__(self, client: Client, deps: MakeDeps | None) -> None:
        self._agent = client.agent
        self._store = client.store
        self._deps = deps

    @activity.defn(name="handspan.drive")
    async def drive(self, ticket: str) -> Outcome:
        driving = asyncio.create_task(self._drive(ticket))
        try:
            while not driving.done():
                await asyncio.wait([driving], timeout=workflow.HEARTBEAT_SECONDS / 10)
                activity.heartbeat()
        except asyncio.CancelledError:
            # A worker that only missed its heartbeats still holds the run. It finishes, and the retry waits.
            why = activity.cancellation_details()
            if why is None or why.cancel_requested or why.worker_shutdown:
                driving.cancel()
            await asyncio.gather(driving, return_exceptions=True)
            raise
        return driving.result()

    @activity.defn(name="handspan.discard")
    async def discard(self, ticket: str) -> None:
        await self._store.discard(ticket)

    async def _drive(self, ticket: str) -> Outcome:
        request = None
        try:
            request = await self._collect(ticket)
            await self._obey(request)
        except (RunError, ConfigError) as error:
            kind, message = type(error).__name__, redact(str(error))
            is_held = isinstance(error, ConversationBusy) and isinstance(error.__cause__, TimeoutError)
            if is_held or isinstance(error, StoreError):
                raise ApplicationError(message, type=kind) from None  # Temporal tries again
            stored = request and await self._store.run(request.key.run_id, user=request.key.user)
            return Outcome(kind, None if stored and stored.info.error == message else message)
        return Outcome()

    async def _collect(self, ticket: str) -> Request:
        if (text := await self._store.posted(ticket)) is None:
            raise RunNotFound("The request was deleted, or the client and the worker use different stores.")
        request = msgspec.json.decode(text, type=Request)
        if request.agent != self._agent.name:
            raise ConfigError(
                f"A worker for the agent {self._agent.name!r} got a run of {request.agent!r}. "
                "Give each agent a task queue of its own."
            )
        return request

    async def _obey(self, request: Request) -> None:
        key, prompt = request.key, request.prompt
        stored = await self._store.run(key.run_id, user=key.user)
        conversation = stored.info.conversation if stored else key.conversation
        try:
            deps = self._deps and await threads.call(self._deps, key.user, conversation)
        except Exception as error:
            activity.logger.error(redact(f"The deps function failed with {error!r}"))
            raise RunError(
                f"The deps function failed with {type(error).__name__}. See the worker's log."
            ) from None
        if prompt is None:
            await self._agent.resume(
                key.run_id,
                user=key.user,
                by=request.by,
                deps=deps,
                approve=request.approve,
                deny=request.deny,
                results=request.results,
            )
        else:
            await self._agent.run(
                [prompt.content, *prompt.media],
                user=key.user,
                conversation=key.conversation,
                history=msgspec.to_builtins(request.history) or None,
                deps=deps,
                run_id=key.run_id,
            )
