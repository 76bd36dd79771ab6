"""What the tools that call a public service share."""

import functools
import os
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import msgspec
from yarl import URL

from handspan.net.fetch import Reply, Request
from handspan.runtime.secrets import MASK, redact, register_secret
from handspan.sources.http.address import Address
from handspan.sources.http.encodings import JSON, query_string, to_json
from handspan.sources.http.exchange import RemoteTool
from handspan.sources.http.headers import Headers
from handspan.sources.http.templates import Values, expand_environment
from handspan.toolbox._compact import compact
from handspan.types.context import Context
from handspan.types.errors import ConfigError, InvalidArguments, ToolError

NO_GUESS = "Tell the user, and do not guess."


def one_text(name: str, description: str, limit: int) -> dict[str, Any]:
    """The schema of a tool whose only argument is text."""
    field = {"type": "string", "description": description, "maxLength": limit}
    return {"type": "object", "properties": {name: field}, "required": [name], "additionalProperties": False}


@functools.cache
def user_agent() -> str:
    return f"handspan/{metadata.version('handspan')} (tools for language models; Python, aiohttp)"


class ServiceTool(RemoteTool):
    effect = "read"
    takes_context = False
    key_variables: tuple[str, ...] = ()

    def __init__(self, base_url: str | None, api_key: Any = None) -> None:
        self._base = None if base_url is None else Address(base_url)
        self._key = api_key.get_secret_value() if hasattr(api_key, "get_secret_value") else api_key
        if self._key and "${" not in self._key:
            register_secret(self._key.strip())

    async def look_up(self, text: str, /) -> dict[str, Any]:
        raise NotImplementedError

    async def invoke(self, ctx: Context[Any]) -> dict[str, Any]:
        ((name, text),) = ctx.arguments.items()
        if not text.strip():
            raise InvalidArguments(f"{name} is empty.")
        try:
            return await self.look_up(" ".join(text.split()))
        except ConfigError as error:
            raise ToolError(f"This tool is not set up. {error} {NO_GUESS}") from error
        except msgspec.DecodeError:
            raise ToolError(f"The service's reply was not in the expected form. {NO_GUESS}") from None

    def key(self) -> str:
        """Read at each call, so that a tool can be listed without it. Empty if there is none."""
        keys = [expand_environment(self._key)] if self._key else map(os.environ.get, self.key_variables)
        return next(filter(None, keys), "").strip()

    def required_key(self) -> str:
        if key := self.key():
            return key
        raise ConfigError(f"It needs an API key in the environment variable {self.key_variables[0]}.")

    async def ask(
        self,
        endpoint: str,
        query: Mapping[str, Any] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
    ) -> Reply:
        """GET, or POST `json`. The path of `endpoint` is encoded already."""
        sent = Headers({"User-Agent": user_agent(), "Accept": JSON, **(headers or {})})
        url, fields = URL(endpoint, encoded=True), query_string(query or {})
        if self._base:
            url = self._base.fill(Values(Context()), sent, url.raw_path, fields)
        elif fields:
            url = URL(f"{endpoint}?{fields}", encoded=True)
        if json is None:
            request = Request("GET", url, sent, secrets=(self.key(),))
        else:
            request = Request("POST", url, {**sent, "Content-Type": JSON}, to_json(json), (self.key(),))
        try:
            return await self.send(request, f"{url.origin()}{url.raw_path}")
        except ToolError as error:
            raise type(error)(f"{error} {NO_GUESS}") from None

    def refusal(self, service: str, reply: Reply, said: str | None = None) -> ToolError:
        """Services repeat the key in their complaints, so it is masked here however short it is."""
        said = redact(reply.text if said is None else said)
        if key := self.key():
            said = said.replace(key, MASK)
        status = "" if reply.ok else f" ({reply.status_line})"
        wait = f" Retry-After: {after:.40}." if (after := reply.headers.get("Retry-After")) else ""
        reason = f": {compact(said, 300).rstrip('.')}" if said.strip() else ""
        message = f"{service} gave no result{status}{reason}.{wait} {NO_GUESS}"
        return self.failure(message, sent=True, reply=reply)


def present(**facts: Any) -> dict[str, Any]:
    """Leave out what the service did not report."""
    return {name: value for name, value in facts.items() if value is not None and value not in ("", [])}
