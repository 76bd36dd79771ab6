"""A small inventory service: GET /inventory?product=NAME gives {"stock": …, "warehouse": …}."""

import argparse
import contextlib
import json
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

# A product's names, its stock and its warehouse.
PRODUCTS = [
    (("wireless mouse", "wireless mice", "无线鼠标", "無線滑鼠"), 120, "Shanghai"),
    (("mechanical keyboard", "机械键盘", "機械鍵盤"), 35, "Shenzhen"),
    (("laptop", "笔记本电脑", "筆記型電腦"), 8, "Beijing"),
    (("monitor", "显示器", "顯示器"), 0, "Shanghai"),
]


def plain(name: str) -> str:
    """Ignore letter case, spaces, full-width letters and an English plural."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix("s")


STOCK = {
    plain(name): {"stock": stock, "warehouse": warehouse}
    for names, stock, warehouse in PRODUCTS
    for name in names
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        product = plain(parse_qs(url.query).get("product", [""])[0])
        if url.path != "/inventory" or not product:
            self.answer(400, {"error": "Ask for /inventory?product=NAME."})
        elif product in STOCK:
            self.answer(200, STOCK[product])
        else:  # not a stock of 0, which would say that it is sold out
            self.answer(404, {"error": "No such product.", "products": [row[0][0] for row in PRODUCTS]})

    def answer(self, status: int, data: dict) -> None:
        body = json.dumps(data, ensure_ascii=False).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """The agent's command shows each call already."""


def listen(port: int = 0) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8765)
    try:
        server = listen(parser.parse_args().port)
    except (OSError, OverflowError) as error:
        parser.error(f"{error}. Choose another --port.")
    print(f"Serving http://127.0.0.1:{server.server_port}/inventory", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
