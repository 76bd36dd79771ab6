"""The one model that speaks HTTP, for every provider and wire format."""

from collections.abc import Awaitable, Callable
from functools import cache

from handspan.models.providers import Provider
from handspan.runtime.secrets import register_secret
from handspan.types.model import Model, Reply, Request


class RemoteModel(Model):
    def __init__(self, provider: Provider, model: str, base_url: str | None, api_key: str | None) -> None:
        self.name = f"{provider.name}:{model}"
        self.free = provider.self_hosted and "ollama.com" not in (base_url or "")
        if api_key:
            register_secret(api_key.strip())
        self._target = (provider, model, base_url, api_key)

    async def respond(self, request: Request) -> Reply:
        return await _exchange()(self._target, request)


@cache
def _exchange() -> Callable[[tuple[Provider, str, str | None, str | None], Request], Awaitable[Reply]]:
    """Import aiohttp, which takes longer than all of handspan, only when a request is made."""
    from handspan.models.exchange import exchange

    return exchange
