"""What passes through Temporal: a ticket for a request that waits in the store, and how the run stopped."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from handspan.types.messages import Data, Message, UserMessage
from handspan.types.store import RunKey

HEARTBEAT_SECONDS = 10.0

_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=30))


class Request(Data, frozen=True):
    """A prompt, or without one, decisions. It stays in the store, out of Temporal's history."""

    agent: str
    key: RunKey
    prompt: UserMessage | None = None
    history: tuple[Message, ...] = ()
    by: str | None = None
    approve: tuple[str, ...] = ()
    deny: dict[str, str] = {}
    results: dict[str, Any] = {}


@dataclass
class Outcome:
    error: str | None = None  # the name of its class
    message: str | None = None  # only if the run does not hold it


@workflow.defn(name="handspan.run", sandboxed=False)
class RunWorkflow:
    """Drives a run until it ends or pauses. A pause is kept by the store alone, so anyone can resume it."""

    @workflow.run
    async def run(self, ticket: str) -> Outcome:
        try:
            outcome: Outcome = await workflow.execute_activity(
                "handspan.drive",
                ticket,
                result_type=Outcome,
                start_to_close_timeout=timedelta(days=365),  # the agent's own limits bound a run
                heartbeat_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
                retry_policy=_RETRY,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        except ActivityError:  # cancelled
            await _discard(ticket)
            raise
        await _discard(ticket)
        return outcome


async def _discard(ticket: str) -> None:
    """A step of its own, since the request is needed until Temporal knows that no retry will come."""
    await workflow.execute_activity(
        "handspan.discard",
        ticket,
        start_to_close_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
        retry_policy=_RETRY,
    )
