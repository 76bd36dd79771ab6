"""Works out where a model's requests go, and with which key, from its row and the environment."""

import importlib
import os
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

import msgspec
from multidict import CIMultiDict
from yarl import URL

from handspan.models.codec import Codec
from handspan.models.failures import SetupError
from handspan.models.providers import Provider
from handspan.net.pool import proxy_for
from handspan.runtime.environment import environment_now
from handspan.runtime.secrets import is_secret_name, register_secret

# The provider, the model's name, and the base URL and key if they were given.
Target = tuple[Provider, str, str | None, str | None]
Signer = Callable[[URL, CIMultiDict[str], bytes], Awaitable[CIMultiDict[str]]]

# Variables that hold a bearer token, whichever header the provider's keys go in.
_TOKENS = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN")
_OPENAI_SCOPE = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}


class Route(msgspec.Struct, frozen=True):
    codec: Codec
    url: URL
    stream_url: URL
    headers: CIMultiDict[str]
    proxy: URL | None
    key: str
    key_source: str
    sign: Signer | None

    def __repr__(self) -> str:
        return f"<Route to {self.url.host}>"


class _Seen:
    environment: Any = None


def route_to(target: Target) -> Route:
    if (seen := environment_now()) is not _Seen.environment:  # a change counts from the next request on
        _Seen.environment = seen
        _resolve.cache_clear()
    return _resolve(target)


@lru_cache(maxsize=1024)
def _resolve(target: Target) -> Route:
    provider, model, base_url, api_key = target
    name = f"{provider.name}:{model}"
    url_source, custom = _setting("base_url", base_url, provider.url_variables)
    key_source, key = _setting("api_key", api_key, provider.key_variables)
    address, sign = custom or provider.url, None
    if provider.codec == "bedrock" and not (custom and key):
        from handspan.models.aws import SigV4, find_region

        region = find_region(model, custom)
        address = custom or provider.url.format(region=region)
        sign = None if key else SigV4(region, optional=bool(custom)).sign
    if not address:
        raise SetupError(f"{name} needs an address. Set {provider.url_variables[0]}, or pass base_url=.")
    base = _parse(address, url_source, provider)
    elsewhere = bool(custom) and base.host != URL(provider.url).host
    if not (key or sign or elsewhere or provider.self_hosted) or not (key or provider.url):
        raise SetupError(f"{name} needs a key. Set {provider.key_variables[0]}, or pass api_key=.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{key_source} holds a line break or another character that no key has.")
    register_secret(key)

    module = importlib.import_module(f"handspan.models.{provider.codec}")
    codec: Codec = module.CODEC(provider, model, base.host if elsewhere else None)
    headers = CIMultiDict({"content-type": "application/json", "user-agent": "handspan", **codec.headers})
    if key and (provider.key_header == "authorization" or key_source in _TOKENS):
        headers["authorization"] = f"Bearer {key}"
    elif key:
        headers[provider.key_header] = key
    if base.user and "authorization" in headers:
        raise SetupError(f"{url_source} holds a user name, and {key_source} is set too. Use one of them.")
    if provider.name.startswith("openai"):
        headers.update({_OPENAI_SCOPE[n]: os.environ[n] for n in _OPENAI_SCOPE if os.environ.get(n)})
    url, stream_url = (_join(base, codec.path(stream)) for stream in (False, True))
    source = key_source or next(iter(provider.key_variables), "api_key")
    return Route(codec, url, stream_url, headers, proxy_for(url), key, source, sign)


def _setting(argument: str, given: str | None, variables: tuple[str, ...]) -> tuple[str, str]:
    """Find a value and the name that it came by. A given empty one keeps the environment's out."""
    if given is not None:
        return argument, str(given).strip()
    found = ((name, value) for name in variables if (value := os.environ.get(name, "").strip()))
    return next(found, ("", ""))


def _parse(address: str, source: str, provider: Provider) -> URL:
    try:
        url = URL(address)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError(f"{source} must be a URL that starts with http:// or https://.")
    for secret in (url.password or "", *(value for name, value in url.query.items() if is_secret_name(name))):
        register_secret(secret)
    path = url.raw_path.rstrip("/").removesuffix("/chat/completions")
    if provider.version_path and not re.search(r"/v\d\w*$|/deployments/", path):
        path = path.removesuffix(provider.version_path.rpartition("/")[0]) + provider.version_path
    return url.with_path(path, encoded=True, keep_query=True)


def _join(base: URL, path_and_query: str) -> URL:
    path, _, query = path_and_query.partition("?")
    return base.with_path(base.raw_path.rstrip("/") + path, encoded=True, keep_query=True).extend_query(query)
