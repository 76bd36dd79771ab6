"""The headers of a request, and the credentials in them."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from multidict import CIMultiDict

from handspan.runtime.secrets import is_secret_name, register_secret
from handspan.sources.http import encodings
from handspan.sources.http.encodings import as_text
from handspan.sources.http.expressions import Variable
from handspan.sources.http.templates import Template, Values, literal_name, without_arguments
from handspan.types.errors import ConfigError

Headers = CIMultiDict[str]

_OTHER_KEY = re.compile(
    r"(?:sort|project|issue|partition|cache|idempotency|object|group|order)[_-]?key", re.I
)


class HeaderTemplates:
    def __init__(self, headers: Mapping[str, Any] | None) -> None:
        if not isinstance(headers, Mapping | None):
            raise ConfigError("headers must map names to values.")
        self.templates = CIMultiDict[Template]()
        for given, value in (headers or {}).items():
            name = literal_name(given)
            if not is_header_name(name):
                raise ConfigError(f"{name[:40]!r} is not a header's name.")
            self.templates[name] = Template(value)
            if name.lower() in ("host", "content-type", "content-length", "transfer-encoding"):
                without_arguments(self.templates[name], f"The header {name}")
            note_credential(name, value)
        self.slots = [slot for template in self.templates.values() for slot in template.slots]

    def fill(self, values: Values, *, shared_only: bool = False) -> Headers:
        """With `shared_only`, leave out the headers that differ from call to call."""
        headers = Headers()
        for name, template in self.templates.items():
            if shared_only and not all(isinstance(slot, Variable) for slot in template.slots):
                continue
            value = template.fill(values, encodings.escape_cookie if name.lower() == "cookie" else str)
            if value is not None:
                headers[name] = encodings.checked_header(name, as_text(value))
        return headers


def is_header_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII))


def basic(login: str, values: Values) -> str:
    name, _, password = login.partition(":")
    token = base64.b64encode(f"{name}:{password}".encode()).decode()
    values.secrets |= {token, password or name}
    return f"Basic {token}"


def note_credential(name: str, value: object) -> None:
    """A key that is written out in a header or a query is as secret as one from the environment."""
    is_literal = isinstance(value, str) and not re.search(r"\{\{|\$\{", value)
    if is_literal and is_secret_name(_OTHER_KEY.sub("", name)):
        register_secret(re.sub(r"^[A-Za-z]+ +", "", str(value).strip()))
