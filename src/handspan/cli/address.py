"""Where `serve` and `ui` listen, and for whom."""

import functools
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from handspan.types.errors import ConfigError

TOKEN_VARIABLE = "HANDSPAN_TOKEN"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: str | None
    allowed_hosts: tuple[str, ...]

    @property
    def hosts(self) -> tuple[str, ...]:
        return (*self.allowed_hosts, self.host) if self.host else self.allowed_hosts

    def checked_token(self) -> str | None:
        """The token in force. Without one, a public address is refused."""
        from handspan.server.access import is_loopback

        token = os.environ.get(TOKEN_VARIABLE) if self.token is None else self.token
        if token is None and not is_loopback(self.host.lower()):
            raise ConfigError(
                f"Other machines could reach {self.host or 'every address'}, so it needs authentication. "
                f"Set {TOKEN_VARIABLE} to a long random token, or leave out --host."
            )
        return token

    def bind(self) -> socket.socket:
        from handspan.server import listen

        return listen.bind(self.host or "0.0.0.0", self.port)


def with_address(port: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add the options, and hand them to the command as `address`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
        @click.option(
            "--port", default=port, type=click.IntRange(0, 65535), show_default=True, help="0: any."
        )
        @click.option(
            "--token", help=f"The bearer token that clients must send. Better set {TOKEN_VARIABLE}."
        )
        @click.option("--allow-host", multiple=True, metavar="NAME", help="A name that it is reached by.")
        @functools.wraps(command)
        def addressed(
            *args: Any, host: str, port: int, token: str | None, allow_host: tuple[str, ...], **rest: Any
        ) -> Any:
            return command(*args, address=Address(host, port, token, allow_host), **rest)

        return addressed

    return decorate
