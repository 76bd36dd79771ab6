"""Share prices from Alpha Vantage."""

import re
from typing import Any, Unpack

import msgspec

from handspan.toolbox._service import ServiceTool, one_text, present
from handspan.tools.base import Options
from handspan.types.errors import InvalidArguments, ToolError


class _Quote(msgspec.Struct):
    symbol: str = msgspec.field(name="01. symbol")
    price: float = msgspec.field(name="05. price")
    trading_day: str = msgspec.field(name="07. latest trading day")
    open: float | None = msgspec.field(name="02. open", default=None)
    high: float | None = msgspec.field(name="03. high", default=None)
    low: float | None = msgspec.field(name="04. low", default=None)
    volume: int | None = msgspec.field(name="06. volume", default=None)
    previous_close: float | None = msgspec.field(name="08. previous close", default=None)
    change: float | None = msgspec.field(name="09. change", default=None)
    change_percent: str | None = msgspec.field(name="10. change percent", default=None)


class StockPrice(ServiceTool):
    name = "stock_price"
    description = (
        "Get the latest price of a share or fund. Input: its ticker symbol. Output: the price, its trading "
        "day, the day's change, range and volume, in the currency of its exchange. Use it for a recent "
        "price, and state the trading day. Do not use it for past prices, forecasts, currencies or crypto."
    )
    schema = one_text("symbol", "The ticker, such as IBM or TSCO.LON. Not the company's name.", 40)
    examples = {"What is Apple's share price?": {"symbol": "AAPL"}}
    key_variables = ("ALPHA_VANTAGE_API_KEY", "ALPHAVANTAGE_API_KEY")  # both are in common use

    async def look_up(self, symbol: str, /) -> dict[str, Any]:
        symbol = symbol.upper().removeprefix("$")
        if not re.fullmatch(r"[A-Z0-9.:^=&/_-]+", symbol):
            raise InvalidArguments(f"{symbol!r} is not a ticker symbol. Give one such as IBM or TSCO.LON.")
        query = {"function": "GLOBAL_QUOTE", "symbol": symbol, "apikey": self.required_key()}
        reply = await self.ask("https://www.alphavantage.co/query", query)
        if not reply.ok:
            raise self.refusal("Alpha Vantage", reply)
        data = msgspec.json.decode(reply.body, type=dict[str, Any])
        if "Global Quote" not in data:  # it reports errors and limits with HTTP 200
            raise self.refusal("Alpha Vantage", reply, " ".join(map(str, data.values())))
        if not data["Global Quote"]:
            raise ToolError(f"No quote was found for {symbol}. Check the ticker symbol.")
        return present(**msgspec.structs.asdict(msgspec.convert(data["Global Quote"], _Quote, strict=False)))


def stock_price(
    *, api_key: str | None = None, base_url: str | None = None, **options: Unpack[Options]
) -> StockPrice:
    """The latest quote for a ticker. The key is `api_key`, or else `ALPHA_VANTAGE_API_KEY`."""
    return StockPrice(base_url, api_key).configure(**options)
