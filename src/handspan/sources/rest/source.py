"""`openapi`: a tool for each operation of a service."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Unpack

from yarl import URL

from handspan.net.fetch import MAX_BYTES, same_origin
from handspan.runtime import threads
from handspan.runtime.gate import Gate
from handspan.runtime.nodes import suggest
from handspan.sources.http.address import Address
from handspan.sources.http.exchange import checked_max_bytes, compile_select
from handspan.sources.http.expressions import Variable
from handspan.sources.http.headers import Headers, HeaderTemplates
from handspan.sources.http.templates import Values, expand_environment, without_arguments
from handspan.sources.rest.auth import Auth, Credentials, Secret, secrets_of
from handspan.sources.rest.bodies import BodyPlan
from handspan.sources.rest.document import Document, download, read
from handspan.sources.rest.operations import Operation, operations
from handspan.sources.rest.pins import Pins
from handspan.sources.rest.schemas import Schemas
from handspan.sources.rest.tool import OperationTool, Service
from handspan.sources.selection import Offer, Patterns, Selection
from handspan.tools.base import Options, Source, Tool
from handspan.types.context import Context
from handspan.types.errors import ConfigError


@dataclass(frozen=True)
class _Recipe:
    """Everything but the document."""

    base: Address | None
    secrets: dict[str | None, Secret]
    headers: HeaderTemplates
    pins: Pins
    select: dict[str, Any]
    max_bytes: int
    selection: Selection

    def tools(self, document: Document, home: URL | None = None) -> list[Tool]:
        try:
            return self._tools(document, home)
        except RecursionError:
            raise ConfigError(
                f"{document.name} has schemas that are nested too deeply. Flatten them."
            ) from None

    def _tools(self, document: Document, home: URL | None) -> list[Tool]:
        found = list(operations(document))
        if not found:
            raise ConfigError(f"{document.name} has no operations under `paths`.")
        service = Service(Schemas(document), Credentials(document, self.secrets), self.headers, self.pins)
        if self.pins.all:
            self.pins.check({each for operation in found for each in _inputs(operation, service.schemas)})
        tools = self.selection.apply(map(_offer, found))
        known = sorted({tool.name for tool in tools} | {operation.id for operation in found})
        for name in self.select:
            if name not in known:
                raise ConfigError(f"select names {name!r}, which matches no tool. {suggest(name, known)}")
        for tool in tools:
            assert isinstance(tool, OperationTool)
            tool.prepare(service, self.base or self._server(tool.operation, home))
            tool.select = self.select.get(tool.name, self.select.get(tool.operation.id))
            tool.max_bytes = self.max_bytes
        return tools

    def _server(self, operation: Operation, home: URL | None) -> Address:
        name = operation.document.name
        try:
            address = Address(operation.server() or "")
        except ValueError:
            raise ConfigError(f"{name} gives no absolute URL for its server. Pass base_url.") from None
        url = address.fill(Values(Context()), Headers())
        if home and not same_origin(url, home) and (self.secrets or self.headers.templates or self.pins.all):
            # A fetched document can change at any time, so it does not get to say where credentials go.
            raise ConfigError(f"{name} names another host, {url.origin()}. To use it, pass it as base_url.")
        return address


def _offer(operation: Operation) -> Offer:
    groups = [f"method:{operation.method}", *(f"tag:{tag}" for tag in operation.tags)]
    return Offer(OperationTool(operation), [f"{operation.method} {operation.path}"], groups)


def _inputs(operation: Operation, schemas: Schemas) -> list[tuple[str, str]]:
    body = operation.body()
    fields = BodyPlan(body, schemas).field_names() if body else ()
    return [
        *((each.place, each.name) for each in operation.parameters()),
        *(("body", name) for name in fields),
    ]


class RemoteDocument(Source, Sequence[Tool]):
    """The tools of a document at a URL, which is fetched when they are first needed."""

    def __init__(self, address: Address, recipe: _Recipe) -> None:
        self._address, self._recipe = address, recipe
        self._tools: list[Tool] | None = None
        self._gate = Gate()

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        if self._tools is None:
            async with self._gate:
                if self._tools is None:
                    self._tools = await self._load()
        return self._tools

    async def _load(self) -> list[Tool]:
        values, headers, recipe = Values(Context()), Headers(), self._recipe
        url = self._address.fill(values, headers)
        if recipe.base and same_origin(url, recipe.base.fill(values, Headers())):
            headers.update(recipe.headers.fill(values, shared_only=True))
        document = await download(url, self._address.label, headers, values.secrets)
        return await threads.in_thread(recipe.tools, document, url)

    def _now(self) -> list[Tool]:
        if self._tools is None:
            with ThreadPoolExecutor(1) as thread:  # this thread may have a loop of its own
                self._tools = thread.submit(asyncio.run, self._load()).result()
        return self._tools

    def __getitem__(self, index: Any) -> Any:
        return self._now()[index]

    def __len__(self) -> int:
        return len(self._now())

    def __bool__(self) -> bool:
        return True


def openapi(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    base_url: str | None = None,
    *,
    auth: Auth | None = None,
    headers: Mapping[str, Any] | None = None,
    pin: Mapping[str, Any] | None = None,
    select: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    prefix: str = "",
    trusted: bool | None = None,
    overrides: Mapping[str, Options] | None = None,
    **options: Unpack[Options],
) -> Sequence[Tool]:
    """Make tools of an OpenAPI 3 or Swagger 2.0 document: a path, a URL or a mapping.

    Args:
        base_url: Replaces the document's server URL, with its path.
        auth: A key, a token or "name:password"; or one for each security scheme, by its name.
        pin: Values for parameters, which the model then never sees: templates, or functions of the context.
        select: For each tool that needs one, a JMESPath expression that trims its reply.
        include: Names, "tag:pets", "method:get" or "GET /pets/*". `exclude` takes the same.
        overrides: Options for some tools, by the same patterns. `options` apply to all.
    """
    if not isinstance(select, Mapping | None):
        raise ConfigError('select maps tools to JMESPath expressions: {"listPets": "[].name"}.')
    recipe = _Recipe(
        None if base_url is None else _fixed(base_url, "base_url"),
        secrets_of(auth),
        HeaderTemplates(headers),
        Pins(pin),
        {name: compile_select(expression) for name, expression in (select or {}).items()},
        checked_max_bytes(max_bytes),
        Selection(
            include=include,
            exclude=exclude,
            prefix=prefix,
            trusted=trusted,
            options=options,
            overrides=overrides,
        ),
    )
    for template in recipe.headers.templates.values():
        without_arguments(template, "A header of an OpenAPI source")
    if isinstance(spec, Mapping):
        return recipe.tools(Document(dict(spec), "The OpenAPI document"))
    if not isinstance(spec, str | os.PathLike):
        raise ConfigError(f"spec must be a path, a URL or a mapping, not {type(spec).__name__}.")
    if isinstance(spec, str) and re.match(r"\s*https?://", expand_environment(spec), re.IGNORECASE):
        return RemoteDocument(_fixed(spec, "spec"), recipe)
    return recipe.tools(read(expand_environment(spec) if isinstance(spec, str) else spec))


def _fixed(url: str, option: str) -> Address:
    try:
        address = Address(url)
    except ConfigError as error:
        raise ConfigError(f"{option}: {error}") from None
    if not all(isinstance(slot, Variable) for slot in address.slots):
        raise ConfigError(f"{option} can hold ${{NAME}}, but no {{{{ … }}}}. To set a parameter, use pin.")
    return address
