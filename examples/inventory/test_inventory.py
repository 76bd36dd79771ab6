import json
import threading
from pathlib import Path

import pytest

import handspan
from examples.inventory.service import listen
from tests.support.wire import call


@pytest.fixture
def look_up(monkeypatch):
    agent = handspan.load(Path(__file__).with_name("agent.yaml"))
    with listen() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("INVENTORY_URL", f"http://127.0.0.1:{server.server_port}")
        yield lambda name: agent.call_tool("query_inventory", {"productName": name})
        server.shutdown()


def query(name):
    return [call("query_inventory", productName=name)]


@pytest.mark.parametrize(
    "name", ["无线鼠标", "無線滑鼠", " Wireless  Mouse", "ｗｉｒｅｌｅｓｓ\u3000ｍｉｃｅ"]
)
async def test_a_product_is_found_by_any_of_its_names(look_up, name):
    assert (await look_up(name)).result == {"stock": 120, "warehouse": "Shanghai"}


async def test_sold_out_and_unknown_are_told_apart(look_up):
    assert (await look_up("monitors")).result["stock"] == 0
    for name in ("kettle", "laptop&product=monitor", "laptop#"):
        unknown = await look_up(name)
        assert unknown.status == "error" and "No such product" in unknown.result


def test_one_command_starts_the_service_and_asks_it(shell):
    done = shell.run("start.py run", query("无线鼠标"), "还有 120 个。")
    assert done.stdout == "还有 120 个。\n"
    assert json.loads(shell.model.requests[1].results[0]) == {"stock": 120, "warehouse": "Shanghai"}


def test_the_chat_has_the_toolbox_too(shell):
    calls = [call("calculator", expression="35 * 12"), call("wikipedia", query="Tokyo")]
    shell.run("# a chat", calls, "Done.", input="Go.\n")
    product, article = shell.model.requests[1].results
    assert "420" in product and "capital of Japan" in article


def test_the_eval_fails_a_model_that_looks_up_a_price(shell):
    turns = [query("laptop"), "8", query("mechanical keyboard"), "Shenzhen", query("无线鼠标"), "120 个"]
    turns += [[call("calculator", expression="35 * 12")], "420", [call("wikipedia", query="barcode")], "1952"]
    words = [*shell.shown("start.py eval"), "-j1", "--threshold", "100%"]
    shell.run(words, *turns, *["I cannot see that."] * 4)
    failed = shell.run(words, *turns, query("wireless mouse"), *["I cannot see that."] * 4, code=1)
    assert "How much does the wireless mouse cost?" in failed.stdout
