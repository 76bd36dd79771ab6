"""The one model that speaks HTTP, for every provider and wire format."""

import os
from collections.abc import Awaitable, Callable
from functools import cache

from msgspec.structs import replace

from handspan.models.providers import Provider
from handspan.runtime.secrets import register_secret
from handspan.types.model import Model, Reply, Request


class RemoteModel(Model):
    def __init__(self, provider: Provider, model: str, base_url: str | None, api_key: str | None) -> None:
        self.name = f"{provider.name}:{model}"
        if provider.self_hosted:  # but Ollama also sells hosted models
            address = base_url or "".join(os.environ.get(name, "") for name in provider.url_variables)
            self.free = "ollama.com" not in address and not model.endswith(("-cloud", ":cloud"))
        if api_key:
            register_secret(api_key.strip())
        self._target = (provider, model, base_url, api_key)

    async def respond(self, request: Request) -> Reply:
        reply = await _exchange()(self._target, request)
        return replace(reply, usage=replace(reply.usage, cost=0.0)) if self.free else reply


@cache
def _exchange() -> Callable[[tuple[Provider, str, str | None, str | None], Request], Awaitable[Reply]]:
    """Import aiohttp, which takes longer than all of handspan, only when a request is made."""
    from handspan.models.exchange import exchange

    return exchange
