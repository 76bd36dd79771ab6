"""Pairs of tools that a model would take for each other."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from handspan.lint.descriptions import MAX_CHARS
from handspan.lint.finding import Finding
from handspan.lint.vocabulary import CHANGES, LOOKUPS, is_english, specific, stem
from handspan.sources.search.words import words
from handspan.tools.base import Tool

ALIKE = 0.7
ALIKE_IF_NAMED_ALIKE = 0.2
COMMON = 100  # a word of more tools than this is skipped, which keeps the work linear

_SAME_ACT = dict.fromkeys(LOOKUPS - {"list", "count"}, "get") | {
    stem(verb): verbs.split()[0]
    for verbs in ("create add insert", "update edit modify change set patch", "delete remove erase destroy")
    for verb in verbs.split()
}
_SAME_THING = {
    stem(noun): stem(nouns.split()[0])
    for nouns in ("customer client user", "product article goods", "doc document documentation", "email mail")
    for noun in nouns.split()
}
_VERBS = LOOKUPS | CHANGES
_FIX = "Merge the two, or say in each description what sets it apart and when to use the other, by its name."


def check_lookalikes(tools: Sequence[Tool]) -> Iterator[Finding]:
    """Each tool is reported once at most, with the earlier tool that is most like it."""
    texts = [tool.spec.description[:MAX_CHARS] for tool in tools]
    names = [[word for word in words(tool.name) if _subject(word, True)] for tool in tools]
    told = [_subject(text, is_english(text)) for text in texts]
    subjects = [_subject(tool.name, True) | each for tool, each in zip(tools, told, strict=True)]
    # A word in both name and description, such as "folder" beside another tool's "file", sets a tool apart.
    marks = [_subject(tool.name, True) & each for tool, each in zip(tools, told, strict=True)]
    acts = [_act(tool) for tool in tools]
    counts = Counter(word for subject in subjects for word in subject)
    squares = {word: math.log(2 + len(tools) / count) ** 2 for word, count in counts.items()}
    lengths = [math.sqrt(sum(squares[word] for word in subject)) for subject in subjects]
    holders: dict[str, list[int]] = defaultdict(list)
    first_with: dict[str, int] = {}
    for this, tool in enumerate(tools):
        shared: dict[int, float] = defaultdict(float)
        for word in subjects[this]:
            if counts[word] <= COMMON:
                for other in holders[word]:
                    shared[other] += squares[word]
                holders[word].append(this)
        twin = first_with.setdefault(" ".join(words(texts[this])), this)
        if twin != this and texts[this]:
            yield Finding(
                tool.name, "error", "lookalike", f"{tools[twin].name} has the same description.", _FIX
            )
            continue
        alike = [
            (likeness, other)
            for other, overlap in shared.items()
            if (likeness := overlap / lengths[this] / lengths[other])
            >= (ALIKE_IF_NAMED_ALIKE if names[this] == names[other] != [] else ALIKE)
            and (acts[this] == acts[other] or None in (acts[this], acts[other]))
            and not (marks[this] - subjects[other] and marks[other] - subjects[this])
            and not (_names(texts[this], tools[other]) or _names(texts[other], tool))
        ]
        if alike:
            message = f"It reads much like {tools[max(alike)[1]].name}."
            yield Finding(tool.name, "warning", "lookalike", message, _FIX)


def _subject(text: str, english: bool) -> set[str]:
    return {_SAME_THING.get(each, each) for each in specific(text, english) - _SAME_ACT.keys()}


def _act(tool: Tool) -> str | None:
    """Its first known verb: to create and to delete an order differ, however alike the rest is."""
    stems = map(stem, words(tool.name) + words(tool.spec.description[:100])[:1])
    return next((_SAME_ACT.get(each, each) for each in stems if each in _VERBS), None)


def _names(text: str, tool: Tool) -> bool:
    """A name that is a plain word may be in the text by chance, so it counts only as advice to use it."""
    lead = r"(?:use|see|try|call|prefer) `?|`" if len(words(tool.name)) == 1 else ""
    return bool(re.search(rf"(?<!\w)(?:{lead}){re.escape(tool.name)}(?!\w)", text))
