"""Gives a result to each call that a run leaves open, and sums up a sub-agent's run for its caller."""

import contextlib

from msgspec.structs import replace

from handspan.core.state import State, apply, fold
from handspan.types.calls import ToolCall
from handspan.types.entries import CallFinished
from handspan.types.errors import StoreError
from handspan.types.messages import Call, Marks
from handspan.types.store import Store


async def close_calls(store: Store, user: str | None, state: State, why: str) -> list[CallFinished]:
    return [CallFinished(await _closed(store, user, state, call, why)) for call in state.open_calls()]


async def _closed(store: Store, user: str | None, state: State, call: Call, why: str) -> ToolCall:
    stored = None
    if inner_run := state.running.get(call.id):
        with contextlib.suppress(StoreError):
            stored = await store.run(inner_run, user=user)
    if stored is None:
        return state.unfinished(call, why)
    inner = fold(stored.entries)
    for entry in await close_calls(store, user, inner, why):
        apply(inner, entry)
    text = f"The agent did not finish: {why}.{calls_made(inner)}"
    done = ToolCall.of(call, text, "denied" if state.is_waiting(call) else "error")
    return replace(done, marks=marks_for_caller(inner))


def calls_made(inner: State) -> str:
    return "".join(
        f" It had called {call.name} ({call.status})." for call in list(inner.results.values())[-20:]
    )


def marks_for_caller(inner: State) -> Marks:
    inherited = inner.started and inner.started.prompt.marks
    transcript = inner.transcript
    doubted = transcript.in_doubt()
    return Marks(
        untrusted=transcript.untrusted,
        unknown=tuple(name for id, names in transcript.unknown.items() if id for name in names),
        cleared=tuple(name for name in inherited.unknown if name not in doubted) if inherited else (),
    )
