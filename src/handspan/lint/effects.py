"""Tools whose name or description disagrees with their `effect`."""

import re
from collections.abc import Iterator

from handspan.lint.finding import Finding
from handspan.lint.vocabulary import CHANGES, LOOKUPS, stem
from handspan.sources.search.words import words
from handspan.tools.base import Tool
from handspan.tools.function import FunctionTool

# Unlike "refund" or "book", these are never the subject of a lookup such as refund_status.
_SURELY_CHANGES = {"create", "delete", "remove", "erase", "destroy", "purge", "send", "cancel", "insert"}
_ALSO = re.compile(r"\b(?:and|or|then)(?: then| also)? (\w+)")


def check_effect(tool: Tool) -> Iterator[Finding]:
    name = words(tool.name)
    opening = words(tool.spec.description[:200])[:1]
    if tool.effect == "read" and name[:1] and name[0] in _SURELY_CHANGES and not _looks_up(opening):
        message = "It is declared read, but its name says that it changes something."
        fix = "Take away effect='read', which lets it run in evals, and unapproved after untrusted text."
        yield Finding(tool.name, "warning", "effect", message, fix)
    chosen = tool.approval or tool.approver or (isinstance(tool, FunctionTool) and "effect" in vars(tool))
    if tool.effect != "write" or chosen:
        return
    later = _ALSO.findall(" ".join([*name, ".", tool.spec.description[:200].partition(". ")[0].lower()]))
    verbs = [word for word in map(stem, name) if word in LOOKUPS | CHANGES]
    if CHANGES.intersection(map(stem, opening + later)) or name[:2] in (["check", "in"], ["check", "out"]):
        return
    only_returns = opening in (["return"], ["returns"]) and not verbs and "return" not in name
    if _looks_up(opening) or _looks_up(verbs[:1]) or only_returns:
        message = (
            "It looks like a lookup, but is a write: it runs alone, and needs approval after untrusted text."
        )
        fix = "If it changes nothing, declare effect='read'. If it does, say so in its description."
        yield Finding(tool.name, "warning", "effect", message, fix)


def _looks_up(verbs: list[str]) -> bool:
    return any(verb in LOOKUPS or stem(verb) in LOOKUPS for verb in verbs)
