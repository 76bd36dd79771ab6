"""Puts the application's credentials where a document's security schemes want them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handspan.runtime.nodes import suggest
from handspan.runtime.secrets import register_secret
from handspan.sources.http.encodings import as_text
from handspan.sources.http.expressions import FromContext
from handspan.sources.http.headers import basic, is_header_name
from handspan.sources.http.templates import Template, Values, without_arguments
from handspan.sources.rest.document import Document, Node, mapping, sequence
from handspan.types.errors import ConfigError

Auth = str | Mapping[str, str]


@dataclass(frozen=True)
class Scheme:
    place: str = "header"
    name: str = "Authorization"
    word: str = "Bearer"  # what stands before the credential


class Secret:
    def __init__(self, source: Any) -> None:
        if not (isinstance(source, str) or hasattr(source, "get_secret_value")) or not source:
            raise ConfigError('auth takes text, such as "${API_KEY}" or "ann:${PASSWORD}", for each scheme.')
        self.template = without_arguments(Template(source), "auth")
        self.is_login = ":" in re.sub(r"\$\{.*?\}", "", str(source))

    def written(self, scheme: Scheme, values: Values) -> str:
        text = as_text(self.template.fill(values)).strip()
        if scheme.word and text.lower().startswith(f"{scheme.word.lower()} "):
            text = text.partition(" ")[2].strip()
        elif scheme.word == "Basic":
            self._note(text.partition(":")[2] or text, values)
            return basic(text, values)
        self._note(text, values)
        return f"{scheme.word} {text}".strip()

    def _note(self, text: str, values: Values) -> None:
        values.secrets.add(text)
        if not any(isinstance(slot, FromContext) for slot in self.template.slots):  # one for each user
            register_secret(text)


def secrets_of(auth: Auth | None) -> dict[str | None, Secret]:
    """By scheme. The key None stands for whichever scheme an operation asks for."""
    given = auth if isinstance(auth, Mapping) else {} if auth is None else {None: auth}
    return {name: Secret(source) for name, source in given.items()}


class Credentials:
    def __init__(self, document: Document, secrets: dict[str | None, Secret]) -> None:
        root = document.root
        declared = mapping(
            root.get("securityDefinitions") or mapping(root.get("components")).get("securitySchemes")
        )
        found = {name: _scheme(document.resolve(node)) for name, node in declared.items()}
        self.schemes = {name: scheme for name, scheme in found.items() if scheme}
        self._secrets = secrets
        for name in secrets:
            if name is not None and name not in self.schemes:
                advice = suggest(name, self.schemes) if self.schemes else "It declares none: use headers=."
                raise ConfigError(f"auth names {name!r}, which is no scheme of {document.name}. {advice}")

    def choose(self, security: Any) -> list[tuple[Scheme, Secret]]:
        """Of an operation's alternatives, the one that the credentials cover best."""
        if not self._secrets or security == []:
            return []
        options = [[name for name in mapping(each) if name in self.schemes] for each in sequence(security)]
        options = [names for names in options if names] or [[name] for name in self.schemes]
        if only := self._secrets.get(None):
            schemes = [self.schemes[names[0]] for names in sorted(options, key=len)] or [Scheme()]
            return [(min(schemes, key=lambda scheme: (scheme.word == "Basic") != only.is_login), only)]
        names = max(options, key=lambda names: sum(name in self._secrets for name in names) / len(names))
        return [(self.schemes[name], self._secrets[name]) for name in names if name in self._secrets]


def _scheme(node: Node) -> Scheme | None:
    kind, place, name = (str(node.get(key, "")) for key in ("type", "in", "name"))
    if kind.lower() == "apikey":
        is_usable = place in ("query", "cookie") or (place == "header" and is_header_name(name))
        return Scheme(place, name, "") if is_usable else None
    if kind in ("http", "basic"):
        word = str(node.get("scheme", kind)).capitalize()
        return Scheme(word=word) if is_header_name(word) and word != "Digest" else None
    return Scheme() if kind in ("oauth2", "openIdConnect") else None
