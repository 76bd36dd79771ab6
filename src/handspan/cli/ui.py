"""`handspan ui`."""

import sys
import threading
import webbrowser

import click

from handspan.cli.address import Address, with_address
from handspan.cli.options import Target, with_target
from handspan.cli.stored import existing_store


@click.command("ui")
@with_target()
@with_address(port=8001)
@click.option("--by", help="Who decides the calls that name an approver. By default the owner.")
@click.option("--open/--no-open", "opens", default=None, help="Open a browser. By default, in a terminal.")
def command(target: Target, address: Address, by: str | None, opens: bool | None) -> None:
    """Look through the stored runs of every user. With -a, -m or -t, also chat with that agent."""
    from handspan.server import listen
    from handspan.viewer import create_viewer

    token = address.checked_token()
    has_agent = target.agent or target.model or target.tool or target.instructions
    app = create_viewer(
        target.load_agent() if has_agent else existing_store(target),
        user=target.user,
        by=by,
        deps=target.deps_function(),
        token=token,
        hosts=address.hosts,
    )
    with address.bind() as listener:
        url = listen.url_of(listener)
        click.echo(f"The viewer is at {url} (Ctrl-C stops it)", err=True)
        if sys.stderr.isatty() if opens is None else opens:
            # A browser that runs in the terminal returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        listen.serve(app, listener)
