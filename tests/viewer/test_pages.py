import contextlib
import re

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from handspan import Agent, RunError, tool
from handspan.testing import ScriptedModel, call
from handspan.viewer import create_viewer
from tests.support.served import PRIVATE, stumbling

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=\"document.title='hit'\"><b>bold</b>"


def run(agent, prompt, **options):
    with contextlib.suppress(RunError):
        agent.run_sync(prompt, **options)


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_search_filters_and_pages(shop, serve, page):
    run(shop.agent, "outage", user="bob")
    for number in range(55):
        run(shop.agent, f"order {number}", user="ann")
    page.goto(serve(create_viewer(shop.agent.store)))
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    page.get_by_role("button", name="Show older runs").click()
    expect(rows).to_have_count(56)
    page.get_by_label("Search").fill("ORDER 5")
    expect(rows).to_have_count(6)
    page.get_by_label("User").fill("bob")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_role("link", name="Clear the filters").click()
    expect(rows).to_have_count(50)
    page.get_by_label("failed").check()
    page.reload()
    expect(rows).to_contain_text([f"The provider said: {PRIVATE}"])
    run(shop.agent, "outage")
    expect(rows).to_have_count(2)


def test_from_the_list_to_a_traceback_by_keyboard(shop, serve, page):
    run(shop.agent, "clerk:lookup crash")
    run(shop.agent, "newer")
    page.goto(serve(create_viewer(shop.agent.store)))
    expect(page.locator("tbody tr")).to_have_count(2)
    for key in ("/", "ArrowDown", "j", "Enter"):
        page.keyboard.press(key)
    steps = page.get_by_role("treeitem")
    expect(steps).to_have_count(10)
    for key in ("j", "ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    expect(steps).to_have_count(6)
    page.keyboard.press("e")
    expect(page.locator(".failure pre")).to_have_text(f"KeyError: '{PRIVATE}'")
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="clerk:lookup crash")).to_be_focused()
    page.keyboard.press("t")
    page.get_by_role("button", name="Failures").press("Enter")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"crash.*100% \(1\)"))
    page.keyboard.press("c")
    expect(page.get_by_text("No agent is loaded")).to_be_visible()


def test_the_chat_streams_and_decides(shop, serve, page):
    page.goto(serve(create_viewer(shop.agent, user="ann", by="boss")) + "/#/chat")
    send(page, "slow refund credit")
    expect(page.locator(".call")).to_contain_text(["running"])
    page.reload()
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    shop.release.set()
    page.get_by_label("Approval of refund").get_by_label("Reason").fill("Too much.")
    page.get_by_role("button", name="Deny").click()
    page.get_by_label("Approval of credit").get_by_role("button", name="Approve").press("Enter")
    expect(page.locator(".answer")).to_have_text("Done: slow refund credit")
    expect(page.locator(".call .badge")).to_have_text(["ok", "denied", "ok"])
    assert len(shop.paid) == 2 and "Too much." in str(shop.last_seen)
    page.get_by_role("link", name="See the steps").click()
    expect(page.get_by_role("tree")).to_contain_text("Approved by boss")


def test_the_chat_stops_fails_and_closes_what_waited(shop, serve, page):
    page.goto(serve(create_viewer(shop.agent)) + "/#/chat")
    send(page, "refund")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    send(page, "outage")
    expect(page.get_by_role("alert")).to_contain_text(PRIVATE)
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    send(page, "slow")
    assert shop.entered.wait(60)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".turn").last).to_contain_text("cancelled")


def test_the_chat_reconnects_and_takes_text_back(shop, serve, page):
    def cut_short(route):
        frames = route.fetch().text().split("\n\n")
        route.fulfill(body="\n\n".join(frames[:2]) + "\n\nid: half", content_type="text/event-stream")

    page.route("**/events", cut_short, times=2)
    page.goto(serve(create_viewer(shop.agent.replace(model=ScriptedModel(stumbling)))) + "/#/chat")
    send(page, "hi")
    expect(page.get_by_role("link", name="See the steps")).to_be_visible()
    expect(page.locator(".answer")).to_have_text(["Right answer"])


def test_markup_stays_text_and_an_approval_shows_exact_arguments(shop, serve, page):
    @tool(approval=True)
    def echo(text: str, account: int):
        """Echo."""
        return text

    turn = [MARKUP, call("echo", text=MARKUP + "\u202e", account=9007199254740993), call(MARKUP)]
    agent = Agent(
        ScriptedModel(turn, MARKUP), name=MARKUP, instructions=MARKUP, tools=[echo], store=shop.agent.store
    )
    page.goto(serve(create_viewer(agent, user=MARKUP)) + "/#/chat")

    def check(selector):
        expect(page.locator(selector).last).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0

    send(page, MARKUP)
    expect(page.locator(".approval")).to_contain_text(re.compile(r"\\u\{202e\}.*9007199254740993", re.DOTALL))
    check(".answer")
    page.get_by_role("link", name="See the steps").click()
    expect(page.get_by_role("tree")).to_be_visible()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".run-head .badge")).to_have_text("completed")
    page.locator(".step.tool", has_text="account").click()
    check(".detail")
    page.keyboard.press("t")
    check(".charts")
    page.keyboard.press("r")
    check(".runs")


def test_a_token_under_a_prefix(shop, serve, page):
    app = Starlette(routes=[Mount("/debug", create_viewer(shop.agent, token="right"))])
    page.goto(serve(app) + "/debug#/chat")
    for token in ("wrong", "right"):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("That token is wrong.")).to_have_count(int(token == "wrong"))
    send(page, "hello")
    expect(page.locator(".answer")).to_have_text("Done: hello")


def test_narrow_and_dark_with_nothing_from_elsewhere(shop, serve, page):
    run(shop.agent, "lookup refund " + "x" * 300, run_id="r", conversation="c" * 200)
    url, asked = serve(create_viewer(shop.agent)), []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for address, drawn in [
        ("runs", ".runs"),
        ("run?id=r", ".tree"),
        ("tools", ".charts"),
        ("chat?conversation=" + "c" * 200, ".approval"),
    ]:
        page.goto(f"{url}/#/{address}")
        expect(page.locator(drawn)).to_be_visible()
        assert page.locator("main").evaluate("main => main.scrollWidth") <= 360, address
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 20)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 244)")
    assert all(each.startswith(url) for each in asked)
