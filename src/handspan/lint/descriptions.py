"""The five rules: what a tool does, its input, its output, when to use it, and when not.

Words cannot prove that a rule is met, so only a description that says next to nothing is an error. A rule
with no sign of being met is a warning, unless a sentence that no other rule accounts for may be meeting it.
"""

import re
from collections.abc import Iterator

from handspan.lint.finding import Finding
from handspan.lint.vocabulary import FETCHES, FILLER, is_english, specific, stem, weight
from handspan.sources.search.words import words
from handspan.tools.base import Tool

MAX_CHARS = 5000  # what is read of one description

_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?;](?:\s+|$)|[。！？；।؟؛]|\n\s*(?:\n|[-*•] )| [—–] ")
_PLACEHOLDER = re.compile(
    r"^\W*(?:TODO|TBD|FIXME)\b(?:\s*[:(-]|\W*$)|(?i:lorem ipsum|description goes here)"
    r"|^(?:GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) /\S*$"  # an OpenAPI operation that has none
)
_SIGNS = {
    "input": r"inputs?|takes?|given|accepts?|expects?|pass|supply|provide|needs|requires?|by (?:its|their)",
    "output": r"outputs?|return\w*|gives?|yields?|respon\w+|repl(?:y|ies)|answers? with|results?|back"
    r"|reports?|shows?|lists?|tells?|produces?|provides|confirm\w*|you(?: will|'ll)? (?:get|receive|see)"
    r"|^(?:get|fetch|retrieve|read)(?:e?s)?|(?<=\w)\b(?=: [^,]+,)",
    "when": r"when\w*|if|once|after|before|ask\w*|wants?|questions?|suits|useful"
    r"|(?:use\w*|call|pick|choose|reach|prefer)(?: \w+){0,2}? (?:for|to)"
    r"|^for|(?:good|best|ideal|meant|right|suit\w+|handy|intended|helpful)(?: \w+)? (?:for|to)",
    "when-not": r"not|never|no|nothing|cannot|\w+n['’]t|avoid|instead|rather than|only|except|unless|skip"
    r"|exclud\w+|unsuit\w+|useless|wrong|elsewhere|out of scope|belongs?|(?:see|use|try|prefer) `?[a-z]+_\w+",
}
_PATTERNS = {rule: re.compile(rf"\b(?:{signs})\b", re.IGNORECASE) for rule, signs in _SIGNS.items()}
ADVICE = {
    "input": ("what the tool takes", "Say what to pass and in what form: 'Takes an order id such as A17.'"),
    "output": ("what comes back", "Name what is in the result: 'Returns the carrier and the delivery date.'"),
    "when": ("when to use the tool", "Name the requests that it serves: 'Use it for where a parcel is.'"),
    "when-not": (
        "when not to use the tool",
        "Name the nearest thing that it does not do: 'Not for refunds.'",
    ),
}
_REWRITE = (
    'Say what the tool does, its input, its output, when to use it and when not: "Track the parcel of an '
    "order. Takes the order id. Returns the carrier and the delivery date. Use it for where a parcel is, not "
    "for refunds.\" A function's description is its docstring; for OpenAPI and MCP, set it in overrides."
)


def check_description(tool: Tool, parameters_described: bool) -> Iterator[Finding]:
    text = tool.spec.description[:MAX_CHARS].strip()
    english = is_english(text)
    if problem := _emptiness(tool.name, text, english):
        yield Finding(tool.name, "error", "what", problem, _REWRITE)
    sentences = [each.strip() for each in _SENTENCE_END.split(text) if specific(each, english)]
    if english and text:
        for rule in _unmet(sentences, parameters_described):
            subject, fix = ADVICE[rule]
            yield Finding(tool.name, "warning", rule, f"The description does not seem to say {subject}.", fix)
    elif not problem and len(sentences) < 3 and weight(specific(text, english)) < 12:
        message = "The description is short for one that gives the output, when to use the tool and when not."
        yield Finding(tool.name, "warning", "brief", message, _REWRITE)


def _emptiness(name: str, text: str, english: bool) -> str | None:
    if not text:
        return "There is no description."
    if _PLACEHOLDER.search(text):
        return f"The description is a placeholder: {text[:60]!r}."
    said = specific(text, english) - FETCHES
    amount = weight(said)
    if amount < 3 or (amount < 6 and said <= specific(name, True)):
        return f"The description says next to nothing beyond the name: {text[:60]!r}."
    filler = FILLER.intersection(map(stem, words(text)))
    if english and amount < 8 and len(filler) > 1.5 * amount:
        return f"Most of the description would fit any tool: {text[:60]!r}."
    return None


def _unmet(sentences: list[str], parameters_described: bool) -> list[str]:
    signs = [{rule for rule, pattern in _PATTERNS.items() if pattern.search(each)} for each in sentences]
    met = set().union(*signs)
    if parameters_described:
        met.add("input")
    unmet = [rule for rule in _SIGNS if rule not in met]
    unexplained = sum(not found for found in signs[1:])  # the first says what the tool does
    return [] if unexplained >= len(unmet) else unmet
