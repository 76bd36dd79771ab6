"""`handspan serve`."""

import asyncio
import contextlib
import sys
from typing import Any

import click

from handspan.cli.address import Address, with_address
from handspan.cli.options import Target, with_target
from handspan.runtime.importing import import_object
from handspan.sync import wait
from handspan.types.errors import ConfigError


@click.command("serve")
@with_target()
@with_address(port=8000)
@click.option("--auth", metavar="FILE.py:NAME", help="A function (request) -> user, or None to refuse.")
@click.option(
    "--allow-origin", "origins", multiple=True, metavar="URL", help="A site whose pages may call it."
)
@click.option("--show-results", is_flag=True, help="Send tool results to the run's owner.")
@click.option("--show-errors", is_flag=True, help="Send error text and tracebacks to the run's owner.")
@click.option(
    "--max-runs", default=1000, type=click.IntRange(1), show_default=True, help="At once; then 429."
)
@click.option("--mcp", is_flag=True, help="Offer the agent's tools over MCP, on standard input and output.")
@click.option("--http", is_flag=True, help="With --mcp, serve streamable HTTP at /mcp instead.")
def command(
    target: Target,
    address: Address,
    auth: str | None,
    origins: tuple[str, ...],
    mcp: bool,
    http: bool,
    **options: Any,
) -> None:
    """Put an agent behind an HTTP API, with OpenAI-compatible and AG-UI endpoints."""
    source = click.get_current_context().get_parameter_source
    has_address = any(source(name) is click.core.ParameterSource.COMMANDLINE for name in ("host", "port"))
    if mcp and not (http or has_address):
        _serve_stdio(target)
        return

    from handspan.server import create_app, listen

    token = address.token if auth else address.checked_token()
    user = import_object(auth) if auth else target.user
    if auth and not callable(user):
        raise ConfigError(f"--auth {auth} must be a function (request) -> user.")
    agent, deps = target.load_agent(), target.deps_function()
    access: dict[str, Any] = {"user": user, "token": token, "hosts": address.hosts, "origins": origins}
    if mcp:
        app = _mcp_app(agent, deps, access)
    else:
        app = create_app(agent, deps=deps, **access, **options)
        wait(agent.store.runs(limit=0))  # a store that cannot be opened fails now, not at the first request
    with address.bind() as listener:
        url = listen.url_of(listener)
        where = f"{url}/mcp" if mcp else f"{url} (described at {url}/openapi.json)"
        click.echo(f"Serving {agent.name} at {where}", err=True)
        listen.serve(app, listener)


def _serve_stdio(target: Target) -> None:
    from handspan.runtime.extras import require

    require("mcp", "mcp")
    from handspan.server.mcp import serve_stdio

    with contextlib.redirect_stdout(sys.stderr):  # standard output belongs to the protocol
        agent, deps = target.load_agent(), target.deps_function()
    asyncio.run(serve_stdio(agent, user=target.user, deps=deps))


def _mcp_app(agent: Any, deps: Any, options: dict[str, Any]) -> Any:
    from handspan.server.access import Access
    from handspan.server.guard import Guard, user_of
    from handspan.server.mcp import http_app

    user = user_of if callable(options["user"]) else options["user"]
    return Guard(http_app(agent, user=user, deps=deps, hosts=["*"]), Access(**options))
