"""`handspan worker`."""

import asyncio
import contextlib
import signal

import click

from handspan.cli.options import Target, with_target
from handspan.cli.terminal import printable
from handspan.runtime.background import drain
from handspan.types.errors import RunError


@click.command("worker")
@with_target("agent", "model", "tool", "instructions", "store", "deps")
@click.option("--address", help="Temporal's host:port. By default TEMPORAL_ADDRESS, then localhost:7233.")
@click.option("--namespace", help="By default TEMPORAL_NAMESPACE, then default.")
@click.option("--task-queue", help="By default handspan-NAME, after the agent.")
@click.option("--concurrency", type=click.IntRange(1), default=100, show_default=True, help="Runs at once.")
def command(
    target: Target, address: str | None, namespace: str | None, task_queue: str | None, concurrency: int
) -> None:
    """Run an agent for a Temporal task queue. Give every worker and client the same Postgres store."""
    from handspan.temporal import connect, make_worker

    agent, deps = target.load_agent(), target.deps_function()

    async def serve() -> None:
        client = await connect(agent, address, namespace=namespace, task_queue=task_queue)
        await client.store.runs(limit=0)  # a wrong URL should show now, not with the first run
        worker = make_worker(client, deps=deps, max_concurrent_activities=concurrency)
        stop = asyncio.Event()
        with contextlib.suppress(NotImplementedError):  # Windows
            for each in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(each, stop.set)
        try:
            async with worker:
                click.echo(printable(f"Working on {client.task_queue} with {client.store!r}."), err=True)
                await stop.wait()
                click.echo("Stopping. Runs get 30 s to end, then move to another worker.", err=True)
        except RuntimeError as error:
            raise RunError(f"The worker stopped: {error}") from None
        await drain()

    asyncio.run(serve())
