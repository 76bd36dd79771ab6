"""Costs and windows from the offline price list. It is slow to load, so nothing asks until it must."""

import functools
from typing import Any

from handspan.types.model import Usage

# Where the price list's name for a provider is not ours.
_PROVIDERS = {"openai-chat": "openai", "bedrock": "aws", "gemini": "google", "xai": "x-ai"}


@functools.lru_cache(maxsize=256)
def listing(model: str) -> Any:
    """The price list's entry for "provider:name", or None. Without the extra `prices` there is none."""
    provider, _, name = model.partition(":")
    if not name:
        return None
    try:
        import genai_prices

        return genai_prices.calc_price(
            genai_prices.Usage(input_tokens=1), name, provider_id=_PROVIDERS.get(provider, provider)
        )
    except (ModuleNotFoundError, LookupError):
        return None


def window(model: str) -> int | None:
    found = listing(model)
    return found.model.context_window if found else None


def cost(model: str, usage: Usage) -> float | None:
    if usage.cost is not None or not (found := listing(model)):
        return usage.cost
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(found.model.calc_price(tokens, found.provider).total_price)


class Spending:
    """What a run has used. Each request is priced once, and only when a total is asked for."""

    __slots__ = ("_total", "_unpriced", "tokens")

    def __init__(self) -> None:
        self.tokens = 0
        self._total = _NOTHING
        self._unpriced: list[tuple[str, Usage]] = []

    def add(self, model: str, usage: Usage) -> None:
        self.tokens += usage.input_tokens + usage.output_tokens
        self._unpriced.append((model, usage))

    def total(self) -> Usage:
        """The cost is None if any request has no known price."""
        while self._unpriced:
            (model, usage), total = self._unpriced.pop(), self._total
            price = cost(model, usage)
            self._total = Usage(
                total.input_tokens + usage.input_tokens,
                total.output_tokens + usage.output_tokens,
                total.cached_tokens + usage.cached_tokens,
                total.cache_write_tokens + usage.cache_write_tokens,
                total.reasoning_tokens + usage.reasoning_tokens,
                None if price is None or total.cost is None else round(total.cost + price, 12),
            )
        return self._total


_NOTHING = Usage(cost=0.0)
