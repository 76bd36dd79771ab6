"""Splits a Google, NumPy or Sphinx docstring into a description and a note for each parameter."""

import re

# All else stays in the description, since advice often follows these sections.
_NOT_DESCRIPTION = re.compile(
    r"^(?:Args|Arguments|Parameters|Params|Keyword Args|Raises):[ \t]*(?:\n(?:[ \t].*)?$)*"
    r"|^(?:Parameters|Other Parameters|Raises)\n-{3,}(?:\n(?!.+\n-{3,}$).*)*"
    r"|^:(?:param|arg|type|raises?|rtype)\b.*(?:\n[ \t].*)*",
    re.MULTILINE,
)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    description, sections = _NOT_DESCRIPTION.subn("", text)
    if not sections:
        return text, {}
    import docstring_parser

    notes = {
        each.arg_name: " ".join((each.description or "").split())
        for each in docstring_parser.parse(text).params
    }
    return re.sub(r"\n{3,}", "\n\n", description).strip(), notes
