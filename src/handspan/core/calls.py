"""Schedules a turn's calls: writes one at a time and in order, everything else at once."""

import asyncio
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from handspan.core.pipeline import Passage
from handspan.runtime.background import start_lasting
from handspan.types.entries import Asked, CallFinished
from handspan.types.messages import Call

if TYPE_CHECKING:
    from handspan.core.loop import Run

WITHHELD = "The call ran, but its result was withheld."

Early = tuple[Passage, asyncio.Task[CallFinished | Asked | None]]


async def run_calls(run: "Run", early: dict[str, Early]) -> None:
    """Take every open call as far as it can go. `early` holds the reads that began during the stream."""
    state, tools = run.state, run.toolset.by_name
    jobs: list[Coroutine[Any, Any, None]] = []
    writes = []
    for call in state.open_calls():
        tool = tools.get(call.name)
        if call.id in state.running and not (tool and tool.delegates):
            run.finish(state.unfinished(call, "its process died"))
        elif tool and tool.effect == "write":
            writes.append(call)
        elif call.id in early:
            jobs.append(_complete(*early.pop(call.id)))
        elif not state.is_waiting(call):
            jobs.append(_complete(Passage(run, call)))
    if writes:
        jobs.append(_in_order(run, writes))
    if len(jobs) == 1:
        await jobs[0]
    elif jobs:
        await _together(jobs)


async def _complete(passage: Passage, begun: asyncio.Task[CallFinished | Asked | None] | None = None) -> None:
    run = passage.run
    try:
        entry = await (begun or passage.perform())
    except Exception:
        if passage.executed:  # and middleware objected
            run.finish(replace(passage.executed, result=WITHHELD, media=()))
        raise
    if entry:
        run.record(entry)
        await run.journal.flush()


async def _in_order(run: "Run", writes: list[Call]) -> None:
    held, behind = False, None
    for call in writes:
        if not run.state.is_waiting(call):
            # A task of its own, so that a cancel cannot tear the write or lose its result.
            passage = Passage(run, call, held, behind)
            task = start_lasting(_complete(passage))
            try:
                await asyncio.shield(task)
            except asyncio.CancelledError:
                if call.id in run.state.running:
                    run.lingering.append(task)
                else:
                    task.cancel()
                raise
            done, tool = passage.executed, run.toolset.by_name[call.name]
            if done and done.status == "unknown" and tool.blocks:
                behind = call.name
        held = held or call.id not in run.state.results


async def _together(jobs: list[Coroutine[Any, Any, None]]) -> None:
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    except BaseException:
        await stop(tasks)
        raise


async def stop(tasks: list[asyncio.Task[Any]]) -> None:
    """Cancel tasks, and give them a moment to unwind. One that takes longer does so alone."""
    for task in tasks:
        task.cancel()
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait(tasks, timeout=0.1)
