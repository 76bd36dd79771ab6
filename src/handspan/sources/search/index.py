"""Ranks tools for a query: by its words with BM25 and, with an embedder, by its meaning."""

import os
from collections.abc import Sequence
from typing import Any

import bm25s
import numpy as np
import Stemmer

from handspan.models.schemas import Schema, rewrite
from handspan.sources.search.embedder import Embedder, Vectors
from handspan.sources.search.words import spaced, words
from handspan.types.model import ToolSpec

MAX_FIELD_CHARS = 2000
WORDS_WEIGHT = 0.2  # of the best BM25 score, beside a cosine
WORDS_WEIGHT_IN_OTHER_SCRIPTS = 1.0  # the embedder knows only English
UNRELATED = 0.1  # a lower score is noise

_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS) - {"off", "up", "down", "out"}


class Index:
    def __init__(
        self, specs: Sequence[ToolSpec], embedder: Embedder | None, file: str | os.PathLike[str] | None
    ) -> None:
        self._positions = {spec.name: position for position, spec in enumerate(specs)}
        self._embedder = embedder
        heads = [f"{spaced(spec.name)}. {spec.description[:MAX_FIELD_CHARS]}" for spec in specs]
        details = [_details(spec) for spec in specs]
        self._bm25 = bm25s.BM25(k1=1.8)
        # The name and description count double. The blank is there since bm25s takes no empty vocabulary.
        texts = [[*_terms(head) * 2, *_terms(rest), ""] for head, rest in zip(heads, details, strict=True)]
        self._bm25.index(texts, show_progress=False)
        if embedder:
            wholes = [f"{head} {rest}" for head, rest in zip(heads, details, strict=True)]
            short, long = np.split(embedder.embed_tools(heads + wholes, file), 2)
            blend = 2 * short + long
            self._vectors: Vectors = blend / np.linalg.norm(blend, axis=1, keepdims=True)

    def rank(self, query: str) -> list[int]:
        """The positions of the tools that have anything to do with the query, best first."""
        if not words(query):
            return []
        scores: Any = np.zeros(len(self._positions))
        if terms := list(dict.fromkeys(_terms(query))):
            scores += self._bm25.get_scores(terms)
        related = scores > 0
        scores /= scores.max() or 1
        if self._embedder:
            latin = sum(char < "\u0250" for char in query) > len(query) / 2
            scores *= WORDS_WEIGHT if latin else WORDS_WEIGHT_IN_OTHER_SCRIPTS
            # Not `@`, which wakes BLAS's threads for longer than the sum takes.
            scores += np.einsum("ij,j->i", self._vectors, self._embedder.embed(query))
            related |= scores > UNRELATED
        if (named := self._positions.get(query.strip())) is not None:
            scores[named], related[named] = np.inf, True
        order = np.argsort(-scores, kind="stable")
        ranked: list[int] = order[related[order]].tolist()
        return ranked


def _terms(text: str) -> list[str]:
    # A stemmer must not be shared between threads, and a new one costs a microsecond.
    stems: list[str] = Stemmer.Stemmer("english", 0).stemWords(
        [w for w in words(text) if w not in _STOP_WORDS]
    )
    return stems


def _details(spec: ToolSpec) -> str:
    """The example prompts, then the parameters with their descriptions and choices, outermost first."""
    groups: list[str] = []

    def note(node: Schema) -> Schema:
        fields, choices = node.get("properties"), node.get("enum")
        if isinstance(fields, dict):
            texts = {
                name: each.get("description", "") for name, each in fields.items() if isinstance(each, dict)
            }
            groups.append(" ".join(f"{spaced(name)}: {text}" for name, text in texts.items()))
        if isinstance(choices, list):
            groups.append(" ".join(map(str, choices)))
        return node

    rewrite(spec.schema, note)
    return " ".join([*(example.prompt for example in spec.examples), *reversed(groups)])[:MAX_FIELD_CHARS]
