# ruff: noqa: F811
import asyncio
import base64
import gzip
import json
import tracemalloc
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from handspan import Context, ToolError
from handspan.net import fetch
from handspan.runtime.secrets import redact
from handspan.sources import http_tool
from handspan.types.context import SPANS, Spans
from handspan.types.errors import ConfigError, InvalidArguments, OutcomeUnknown
from handspan.types.messages import Media
from tests.support.web import dead_url, hang_up, other_site, reply, site, through_agent  # noqa: F401

X = "{{ $fromAI('x') }}"
NOWHERE = "https://shop.example"


def make(url, method="GET", **more):
    return http_tool("t", "A test.", url, method, **more)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{$fromAI('x')}}", {"type": "string"}),
        (
            '={{ /*made by the editor*/ $FROMai("x", `It, (too)`) }}',
            {"type": "string", "description": "It, (too)"},
        ),
        (r"{{ $fromAI('x', 'it\'s }} here',) }}", {"type": "string", "description": "it's }} here"}),
        ("{{ $fromAI('x', '', 'Number', '5') }}", {"type": "number", "default": 5}),
        ("{{ $fromAI('x', '', 'number', -0.5) }}", {"type": "number", "default": -0.5}),
        ("{{ $fromAI('x', '', 'boolean', False) }}", {"type": "boolean", "default": False}),
        ("{{ $fromAI('x', undefined, 'string', 10) }}", {"type": "string", "default": "10"}),
        ("{{ $fromAI('x', '', 'string', '') }}", {"type": "string", "default": ""}),
        (X + "{{ $fromAI('x', 'Told later') }}", {"type": "string", "description": "Told later"}),
    ],
)
def test_from_ai_declares_an_argument(template, expected):
    schema = make(NOWHERE, query={"q": template}).schema
    assert schema["properties"] == {"x": expected}
    assert schema["required"] == ([] if "default" in expected else ["x"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"query": {"q": "{{ $fromAI('a b') }}"}}, "needs a key"),
        ({"query": {"q": "{{ $fromAI('x', '', 'date') }}"}}, "Use one of"),
        ({"query": {"q": "{{ $fromAI('x', '', 'number', 'many') }}"}}, "not of type number"),
        ({"query": {"q": "{{ $fromAI('x', 'a') }}{{ $fromAI('x', 'b') }}"}}, "declared twice"),
        ({"query": {"q": "{{ $fromAI('x) }}"}}, "not closed"),
        ({"query": {"q": "{{ $fromAI('x').trim() }}"}}, "no code"),
        ({"query": {"q": "$fromAI('x')"}}, "double braces"),
        ({"query": {"q": "{{ deps.__class__ }}"}}, "one of"),
        ({"query": {"q": "{{ username }}"}}, "one of"),
        ({"query": {X: "1"}}, "Only values"),
        ({"url": f"https://{X}.example/a"}, "scheme and host"),
        ({"url": f"https://shop.example{X}"}, "scheme and host"),
        ({"url": "${BASE}" + X}, "scheme and host"),
        ({"url": "https://{{ user }}@shop.example/"}, "scheme and host"),
        ({"url": "shop.example/a"}, "http://"),
        ({"url": "file:///a"}, "http://"),
        ({"url": "https://shop example/a"}, "valid host"),
        ({"headers": {"Host": X}}, "Host"),
        ({"headers": {"A b": "1"}}, "header's name"),
        ({"body": '{"a": }'}, "not JSON"),
        ({"select": "items[?"}, "JMESPath"),
        ({"max_bytes": 0}, "max_bytes"),
        ({"method": "POST", "retries": 2}, "at most once"),
    ],
)
def test_a_mistake_is_reported_when_the_tool_is_made(arguments, words):
    with pytest.raises(ConfigError, match=words):
        make(**{"url": NOWHERE} | arguments)


def test_the_method_sets_the_effect():
    assert [make(NOWHERE, m).effect for m in ("get", "POST", "PUT", "DELETE")] == ["read", *["write"] * 3]
    assert make(NOWHERE, "POST", effect="read").effect == "read"


async def test_values_are_encoded_for_their_place_and_calls_share_nothing(site):
    tool = make(f"{site.url}/né w/{X}/z?a={X}", "POST", query={"b": X}, headers={"X-A": X}, body={"c": [X]})
    await tool(x="a/b?c d")
    assert site.last.target == "/n%C3%A9%20w/a%2Fb%3Fc%20d/z?a=a%2Fb%3Fc%20d&b=a%2Fb%3Fc%20d"
    assert (site.last.headers["X-A"], site.last.json) == ("a/b?c d", {"c": ["a/b?c d"]})
    await tool(x="2")
    assert (site.last.target, site.last.json) == ("/n%C3%A9%20w/2/z?a=2&b=2", {"c": ["2"]})


TRICKY = st.sampled_from(["${HOME}", "{{ user }}", X, "/", "..", "?", "#", "&a=", "%2F", '"', "\\", "<", "@"])


@given(st.lists(TRICKY | st.text(st.characters(codec="utf-8"), max_size=5), max_size=5).map("".join))
def test_any_text_arrives_unchanged(value):
    tool = make(f"{NOWHERE}/a/v{X}/b?q={X}", "POST", body=f'{{"in": "<{X}>", "whole": {X}}}')
    request = asyncio.run(tool.request(Context(arguments={"x": value}, user="ann")))
    assert request.url.host == "shop.example"
    assert list(map(unquote, request.url.raw_path.split("/"))) == ["", "a", f"v{value}", "b"]
    assert parse_qsl(request.url.raw_query_string, keep_blank_values=True) == [("q", value)]
    assert json.loads(request.body) == {"in": f"<{value}>", "whole": value}


@pytest.mark.parametrize("value", ["", ".", ".."])
async def test_a_value_cannot_leave_its_segment(site, value):
    with pytest.raises(InvalidArguments):
        await make(f"{site.url}/users/{X}/files", "DELETE")(x=value)
    assert not site.seen


async def test_an_empty_value_that_is_a_whole_field_leaves_the_others_as_they_are():
    request = await make(f"{NOWHERE}?a=1&{X}&b={X}").request(Context(arguments={"x": ""}))
    assert request.url.raw_query_string == "a=1&b="


async def test_a_value_cannot_add_a_header_or_a_cookie(site):
    with pytest.raises(InvalidArguments, match="line break"):
        await make(site.url, headers={"X-A": X})(x="1\r\nX-Admin: 1")
    await make(site.url, headers={"Cookie": f"a={X}"})(x="1; admin=1")
    assert [seen.headers["Cookie"] for seen in site.seen] == ["a=1%3B%20admin=1"]


async def test_types_defaults_and_optional_arguments(site):
    fields = {
        "n": "{{ $fromAI('n', '', 'number', 3) }}",
        "on": "{{ $fromAI('on', '', 'boolean') }}",
        "tags": "{{ $fromAI('tags', '', 'json', [1, 2]) }}",
        "note": "{{ $fromAI('note', '', 'string', null) }}",
    }
    tool = make(site.url, "POST", query=fields, body=fields | {"fixed": None, "text": "{{ '{{' }}"})
    await tool(on=True, note=None)
    assert site.last.target == "/?n=3&on=true&tags=1&tags=2"
    assert site.last.json == {"n": 3, "on": True, "tags": [1, 2], "fixed": None, "text": "{{"}
    await tool(on=False, n=7.0, tags={"a": 1})
    assert site.last.query == [("n", "7"), ("on", "false"), ("tags", '{"a":1}')]
    for wrong in ({"on": "yes"}, {"on": True, "tags": []}, {"on": True, "user": "bob"}):
        with pytest.raises(InvalidArguments):
            await tool(**wrong)


async def test_kinds_of_body(site):
    value = 'a&b="<c>"'
    for body in ({"a": X}, f"a={X}"):
        await make(
            site.url, "POST", body=body, headers={"content-type": "application/x-www-form-urlencoded"}
        )(x=value)
        assert parse_qsl(site.last.body.decode()) == [("a", value)]
    await make(site.url, "POST", body=f'<a b="{X}">{X}</a>')(x=value)
    element = ElementTree.fromstring(site.last.body)
    assert (element.text, element.get("b")) == (value, value)
    await make(site.url, "POST", body="{{ $fromAI('x', '', 'json') }}")(x=[1])
    assert (site.last.json, site.last.headers["Content-Type"]) == ([1], "application/json")
    await make(site.url, "POST", body=X)(x=value)
    assert site.last.body.decode() == value
    await make(site.url, "POST", body={"a": X}, headers={"Content-Type": "multipart/form-data"})(x=value)
    assert site.last.headers["Content-Type"].partition("boundary=")[2].encode() in site.last.body
    assert f'name="a"\r\n\r\n{value}\r\n'.encode() in site.last.body


async def test_the_application_fills_user_and_deps(site):
    tool = make(
        site.url + "/{{ user }}", query={"shop": "{{ deps.shop.id }}"}, headers={"A": "{{ deps.token }}"}
    )
    assert tool.schema["properties"] == {}
    deps = SimpleNamespace(shop={"id": 7}, token=SecretStr("the-token-of-ann"))
    site.answer = lambda request: {"you sent": request.headers["A"]}
    _, shown = await through_agent(tool, "t", user="a/n", deps=deps)
    assert (site.last.target, site.last.headers["A"]) == ("/a%2Fn?shop=7", "the-token-of-ann")
    assert "the-token" not in shown
    for user, given_deps in ((None, deps), ("ann", None)):
        made, shown = await through_agent(tool, "t", user=user, deps=given_deps)
        assert (made.status, len(site.seen)) == ("error", 1)
        assert "gave no value" in shown


async def test_the_environment_is_read_at_each_call(site, monkeypatch):
    tool = make("${SHOP_BASE}/items", query={"k": "${SHOP_CODE}", "v": "${SHOP_V:-2}"})
    with pytest.raises(ToolError, match="SHOP_CODE is not set"):
        await tool()
    monkeypatch.setenv("SHOP_BASE", f"{site.url}/v1/")
    monkeypatch.setenv("SHOP_CODE", "a+credential/${HOME}\r\n")
    site.answer = lambda request: web.json_response({"url": str(request.url), **request.query}, status=401)
    _, shown = await through_agent(tool, "t")
    assert (site.last.path, site.last.query) == ("/v1/items", [("k", "a+credential/${HOME}"), ("v", "2")])
    assert '"k": "[redacted]"' in shown
    assert redact(f"{site.url}/v1/") == f"{site.url}/v1/"


async def test_a_login_in_the_url_becomes_basic_auth(site, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "p@ss/w")
    await make(site.url.replace("//", "//ann:${SHOP_PASSWORD}@") + "/a")()
    assert base64.b64decode(site.last.headers["Authorization"].removeprefix("Basic ")) == b"ann:p@ss/w"


async def test_an_error_reply_shows_its_status_and_capped_body(site):
    site.answer = lambda request: web.json_response(
        {"error": "no such item", "pad": "x" * 50_000}, status=404
    )
    made, shown = await through_agent(make(site.url, select="name"), "t")
    assert made.status == "error"
    assert "HTTP 404" in shown and "no such item" in shown and "were cut" in shown and len(shown) < 2200


async def test_kinds_of_reply(site):
    for response, expected in [
        (web.Response(status=204), "HTTP 204 No Content"),
        (web.Response(body="né".encode("latin-1"), content_type="text/plain", charset="latin-1"), "né"),
        (web.Response(body=b"hi", headers={"Content-Type": "text/plain; charset=nonsense"}), "hi"),
        (web.Response(body=b'\xef\xbb\xbf{"a": 1.5}', content_type="application/json"), {"a": 1.5}),
        (
            web.Response(text="[1.000000000000000001]", content_type="application/json"),
            ["1.000000000000000001"],
        ),
        (web.Response(text="{broken", content_type="application/json"), "{broken"),
        (web.Response(body=b"png", content_type="image/png"), Media.from_bytes(b"png", "image/png")),
        (
            web.Response(body=b"PK\0", content_type="application/zip"),
            "HTTP 200 OK: 3 bytes of application/zip, which cannot be shown",
        ),
    ]:
        site.answer = response
        assert await make(site.url)() == expected


async def test_select_trims_the_reply_and_never_falls_back_to_all_of_it(site):
    site.answer = {"items": [{"name": "a", "cost": 1}, {"name": "b", "cost": 2}]}
    assert await make(site.url, select="items[].name")() == ["a", "b"]
    with pytest.raises(ToolError, match="over the limit") as raised:
        await make(site.url, select="items[].name", max_bytes=40)()
    assert "cost" not in str(raised.value)
    assert "succeeded" in await make(site.url, "POST", select="abs(items)")()


async def test_an_endless_reply_is_cut_off(site):
    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        while True:
            await response.write(b"word " * 10_000)

    site.answer = endless
    text = await make(site.url, max_bytes=100_000)()
    assert text.startswith("[The reply was cut off after 100,000 bytes.]") and len(text) < 100_100


async def test_the_limit_counts_decompressed_bytes(site):
    site.answer = web.Response(body=gzip.compress(b"a " * 30_000_000), headers={"Content-Encoding": "gzip"})
    tool = make(site.url, max_bytes=1000)
    tracemalloc.start()
    try:
        assert "cut off" in await tool()
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


async def test_credentials_stay_at_their_origin(site, other_site, monkeypatch):
    monkeypatch.setenv("SHOP_CODE", "short")
    tool = make(
        site.url + "/a", query={"c": "${SHOP_CODE}", "token": "lit", "q": "1"}, headers={"X-Own": "mine"}
    )
    hops = {"/a": "/b", "/b": f"{other_site.url}/c", "/c": f"{site.url}/d"}

    def redirect(request):
        if request.path not in hops:
            return {"at": request.path}
        return reply(302, Location=f"{hops[request.path]}?{request.query_string}")(request)

    site.answer = other_site.answer = redirect
    assert await tool() == {"at": "/d"}
    assert (site.seen[1].target, site.seen[1].headers["X-Own"]) == ("/b?c=short&token=lit&q=1", "mine")
    for seen in (other_site.last, site.last):
        assert seen.query == [("q", "1")] and "X-Own" not in seen.headers
    site.answer = reply(302, Location=f"{other_site.url}/short")
    with pytest.raises(ToolError, match="not followed"):
        await tool()
    assert len(other_site.seen) == 1


@pytest.mark.parametrize(
    ("status", "methods"), [(303, ["POST", "GET"]), (307, ["POST", "POST"]), (301, ["POST"])]
)
async def test_redirects_of_a_write(site, status, methods):
    site.answer = lambda request: {} if request.path == "/b" else reply(status, Location="/b")(request)
    made, _ = await through_agent(make(site.url, "POST", body={"a": 1}), "t")
    assert [seen.method for seen in site.seen] == methods
    assert made.status == ("error" if status == 301 else "ok")


async def test_a_body_does_not_follow_a_redirect_elsewhere(site, other_site):
    site.answer = reply(307, Location=other_site.url)
    with pytest.raises(ToolError, match="HTTP 307"):
        await make(site.url, "POST", body={"a": 1})()
    assert not other_site.seen


async def test_a_redirect_loop_ends(site):
    site.answer = reply(302, Location="/")
    with pytest.raises(ToolError, match="more than 10"):
        await make(site.url)()


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_a_write_with_no_reply_is_unknown_and_is_sent_once(site, method):
    tool = make(site.url, method)
    await tool()  # so that the next request reuses the connection
    site.answer = hang_up
    made, _ = await through_agent(tool, "t")
    assert (made.status, len(site.seen)) == ("unknown", 2)


async def test_which_failures_hide_the_outcome(site, dead_url):
    async def status(url, method):
        return (await through_agent(make(url, method), "t"))[0].status

    assert await status(dead_url, "POST") == "error"
    for answer, expected in ((reply(504), "unknown"), (reply(500), "error"), (hang_up, "unknown")):
        site.answer = answer
        assert (await status(site.url, "POST"), await status(site.url, "GET")) == (expected, "error")
    site.answer = lambda request: reply(404 if request.path == "/b" else 303, Location="/b")(request)
    assert await status(site.url, "POST") == "unknown"


async def test_a_direct_call_times_out(site):
    site.answer = lambda request: asyncio.Event().wait()
    with pytest.raises(OutcomeUnknown):
        await make(site.url, "POST", timeout=0.05)()


async def test_requests_go_through_the_proxy(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", "")
    fetch._proxy.cache_clear()
    try:
        await make("http://shop.invalid/a?b=1")()
    finally:
        fetch._proxy.cache_clear()
    assert (site.last.headers["Host"], site.last.path) == ("shop.invalid", "/a")


async def test_retries_cover_outages_and_not_refusals(site):
    tool = make(site.url, retries=2)
    site.answer = lambda request: reply(503)(request) if len(site.seen) < 2 else {"ok": True}
    assert ((await through_agent(tool, "t"))[0].status, len(site.seen)) == ("ok", 2)
    site.answer = reply(404)
    assert ((await through_agent(tool, "t"))[0].status, len(site.seen)) == ("error", 3)


async def test_a_trace_shows_the_request_and_no_key(site, monkeypatch):
    monkeypatch.setenv("SHOP_CODE", "k1")
    tool = make(site.url + "/${SHOP_CODE}/" + X + "?a=k2", query={"b": "k3"}, headers={"C": "k4"})
    SPANS.set(spans := Spans())
    await tool(x="1")
    [span] = spans
    assert json.loads(span.input) == {"request": {"method": "GET", "url": site.url + "/${SHOP_CODE}/{x}"}}
    assert (span.name, span.output) == ("http", "HTTP 200 OK, 12 bytes")


async def test_an_optional_argument_leaves_no_trace_in_the_urls_own_query(site):
    tool = http_tool("t", "", site.url + "/a?x=1&tag={{ $fromAI('tag', '', 'string', null) }}&y=")
    await tool()
    await tool(tag="")
    await tool(tag="a&b")
    assert [seen.target for seen in site.seen] == ["/a?x=1&y=", "/a?x=1&tag=&y=", "/a?x=1&tag=a%26b&y="]


async def test_only_the_models_whole_numbers_lose_their_point(site):
    count = "{{ $fromAI('n', '', 'number') }}"
    await http_tool("t", "", f"{site.url}/{count}", "POST", query={"version": 2.0}, body=[count])(n=7.0)
    assert (site.last.target, site.last.body) == ("/7?version=2.0", b"[7]")


@pytest.mark.parametrize(
    ("variable", "rest"),
    [("CHAT_WEBHOOK_URL", "/services/T0/B0/Zk3hidden9fQ1x"), ("SHOP_URL", "/stock?api_key=Pw7hidden2mV8y")],
)
async def test_a_key_inside_a_url_from_the_environment_is_masked(site, monkeypatch, variable, rest):
    monkeypatch.setenv(variable, site.url + rest)
    site.answer = lambda request: web.Response(status=404, text=f"Cannot GET {request.path_qs}")
    _, shown = await through_agent(http_tool("t", "", f"${{{variable}}}"), "t")
    assert site.last.target == rest and "Cannot GET" in shown and "hidden" not in shown


async def test_a_post_without_a_body_names_no_type(site):
    await http_tool("t", "", site.url, "POST")()
    assert "Content-Type" not in site.last.headers and site.last.headers["Content-Length"] == "0"


@pytest.mark.parametrize(
    ("path", "meant"),
    [("/orders/{id}", "{{ $fromAI('id') }}"), ("/{user}", "{{ user }}"), ("/a?key=$SHOP_KEY", "${SHOP_KEY}")],
)
def test_what_only_looks_like_a_template_is_refused(path, meant):
    with pytest.raises(ConfigError) as refused:
        http_tool("t", "", f"https://shop.example{path}")
    assert f"Did you mean {meant}?" in str(refused.value)


async def test_other_languages_braces_and_dollars_stay_text(site):
    body = {"query": "query($ID: ID) { team(id: $ID) { user } }", "note": "US$100, $filter, pa$WORD"}
    await http_tool("t", "", site.url, "POST", body=body)()
    assert site.last.json == body
