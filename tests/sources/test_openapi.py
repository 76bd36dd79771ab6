# ruff: noqa: F811
import asyncio
import base64
import copy
import json
import re
from urllib.parse import parse_qsl, unquote

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from handspan import Context, ToolError
from handspan.sources import openapi
from handspan.types.errors import ConfigError, InvalidArguments
from tests.support.web import other_site, reply, site, through_agent  # noqa: F401

NOWHERE = "https://shop.example"
TEXT = {"type": "string"}


def document(operation, path="/a", method="post", schemas=None, **more):
    return {
        "openapi": "3.0.3",
        "paths": {path: {method: operation}},
        "components": {"schemas": schemas},
    } | more


def with_body(schema, kind="application/json", **media):
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema, **media}}}}


def parameter(name, place="query", schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def record(**properties):
    return {"type": "object", "properties": properties}


def accepts(tool, **arguments):
    try:
        tool.validate(arguments)
    except InvalidArguments:
        return False
    return True


def keys_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        children = [
            *schema.get("properties", {}).values(),
            *schema.get("$defs", {}).values(),
            schema.get("items"),
        ]
        for child in children + schema.get("anyOf", []):
            yield from keys_in(child)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("petstore.yaml", 19),
        ("museum.yaml", 8),
        ("netlify.yaml", 174),
        ("qdrant.json", 69),
        ("box.json", 296),
        ("discord.json", 242),
        ("openai.yaml", 288),
    ],
)
def test_public_documents(shared, name, count, caplog):
    tools = openapi(shared / "data/openapi" / name)
    assert len({tool.name for tool in tools}) == count and not caplog.records
    for tool in tools:
        assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", tool.name) and 0 < len(tool.description) <= 1000
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in keys_in(tool.schema))
        assert tool.schema["type"] == "object" and not tool.schema.keys() & {"anyOf", "oneOf", "allOf"}
        assert len(json.dumps(tool.schema, separators=(",", ":"), ensure_ascii=False)) < 26_000
        assert accepts(tool) == (not tool.schema["required"])  # which also compiles it
    for tool in sorted(tools, key=lambda tool: len(str(tool.schema)))[-3:]:
        jsonschema.Draft202012Validator.check_schema(tool.schema)


async def test_a_recursive_filter_of_qdrant(shared, site):
    [scroll] = openapi(
        shared / "data/openapi/qdrant.json", site.url, include="scroll_points", auth={"api-key": "k"}
    )
    nested = {"must": [{"should": [{"must_not": [{"key": "city", "match": {"value": "Oslo"}}]}]}]}
    await scroll(collection_name="a b", filter=nested, timeout=3)
    assert (site.last.target, site.last.json) == (
        "/collections/a%20b/points/scroll?timeout=3",
        {"filter": nested},
    )
    assert site.last.headers["api-key"] == "k"
    assert not accepts(scroll, collection_name="a", filter={"must": [{"should": 5}]})


LIST, OBJECT = ["a,", "b"], {"R": 1, "G": 2}


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "expected"),
    [
        ("path", None, None, "a/b?c d", "/a%2Fb%3Fc%20d"),
        ("path", None, None, LIST, "/a%2C,b"),
        ("path", "simple", True, OBJECT, "/R=1,G=2"),
        ("path", "label", False, LIST, "/.a%2C,b"),
        ("path", "label", True, OBJECT, "/.R=1.G=2"),
        ("path", "matrix", False, OBJECT, "/;c=R,1,G,2"),
        ("path", "matrix", True, LIST, "/;c=a%2C;c=b"),
        ("path", "matrix", True, OBJECT, "/;R=1;G=2"),
        ("query", None, None, LIST, "/?c=a%2C&c=b"),
        ("query", None, None, OBJECT, "/?R=1&G=2"),
        ("query", None, None, False, "/?c=false"),
        ("query", None, None, None, "/"),
        ("query", "form", False, OBJECT, "/?c=R,1,G,2"),
        ("query", "spaceDelimited", None, LIST, "/?c=a%2C%20b"),
        ("query", "pipeDelimited", None, LIST, "/?c=a%2C%7Cb"),
        ("query", "deepObject", True, {"a": {"b": [1]}}, "/?c%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("header", None, None, ["a b", "c"], "a b,c"),
        ("cookie", None, None, "a; b", "c=a%3B%20b"),
    ],
)
async def test_parameter_styles(site, place, style, explode, value, expected):
    rules = {key: rule for key, rule in (("style", style), ("explode", explode)) if rule is not None}
    spec = document({"parameters": [parameter("c", place, {}, **rules)]}, "/{c}" if place == "path" else "/")
    await openapi(spec, site.url)[0](c=value)
    header = {"header": "c", "cookie": "Cookie"}.get(place)
    assert (site.last.headers[header] if header else site.last.target) == expected


async def test_names_are_made_safe_and_sent_as_the_service_knows_them(site):
    parameters = [parameter("id", "path"), parameter("id"), parameter("ids[]"), parameter("$filter")]
    parameters += [parameter("filter"), {"name": "j", "in": "query", "content": {"application/json": {}}}]
    body = record(id=TEXT, items={"type": "array", "items": record(**{"@type": TEXT, "type": TEXT})})
    [tool] = openapi(document({"parameters": parameters} | with_body(body), "/a/{id}/{more}#x"), site.url)
    assert tool.name == "post_a_by_id_by_more_x"
    given = {"id": "1", "more": "m", "query_id": "2", "ids": "3", "filter_2": "4", "filter": "5", "j": "6"}
    await tool(**given, body_id="7", items=[{"type_2": "8", "type": "9"}])
    assert unquote(site.last.target) == '/a/1/m?id=2&ids[]=3&$filter=4&filter=5&j="6"'
    assert site.last.json == {"id": "7", "items": [{"@type": "8", "type": "9"}]}
    with pytest.raises(InvalidArguments):
        await tool(id="..", more="m")


def test_path_level_parameters_can_be_replaced():
    item = {
        "parameters": [parameter("a"), {"$ref": "#/x/0"}],
        "get": {"parameters": [parameter("a", required=True)]},
    }
    [tool] = openapi({"openapi": "3.1.0", "paths": {"/": item, "x-note": 1}, "x": [parameter("b")]}, NOWHERE)
    assert (list(tool.schema["properties"]), tool.schema["required"], tool.effect) == (
        ["a", "b"],
        ["a"],
        "read",
    )


def test_keywords_in_any_case_are_read_and_an_unknown_place_is_reported(caplog):
    spec = document({"parameters": [parameter("a", "Query "), parameter("b", "qeury")]}, method="GET")
    [tool] = openapi(spec, NOWHERE)
    assert (tool.name, list(tool.schema["properties"])) == ("get_a", ["a"])
    assert "'b' of get_a has `in: qeury`" in caplog.text


SCHEMAS = {
    "Base": record(id={"type": "integer", "readOnly": True}, a=TEXT) | {"additionalProperties": False},
    "Pet": record(kind=TEXT) | {"oneOf": [ref("Cat")] * 2},
    "Cat": {"allOf": [ref("Pet"), record(lives={"type": "integer"})]},
    "Tree": record(n={"type": "integer"}, kids={"type": "array", "items": ref("Tree")}),
    "Loop": ref("Loop"),
    "Self": {"allOf": [ref("Self"), TEXT]},
    "Odd/name é": TEXT,
}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
        ({"allOf": [ref("Base")], "nullable": True}, [None, {}], [1]),
        ({"anyOf": [TEXT, {"nullable": True}]}, [None, "a"], [1]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True, "exclusiveMaximum": False}, [0.1], [0]),
        ({"type": ["integer", "null"], "exclusiveMaximum": 5, "maximum": 1e400}, [4, None], [5]),
        (
            {"allOf": [ref("Base"), record(b=TEXT) | {"required": ["id", "b"]}]},
            [{"a": "", "b": ""}],
            [{"a": ""}],
        ),
        ({"oneOf": [record(a=TEXT), record(b=TEXT)]}, [{"a": "x"}], ["x"]),
        ({"type": "string", "pattern": "[unclosed"}, ["x"], [1]),
        ({"type": "string", "pattern": "/^[a-z]+$/i"}, ["x"], [1]),
        ({"type": "string", "pattern": "^[a-z]+$"}, ["x"], ["1"]),
        ({"type": "string", "enum": [1, True], "required": True}, ["1", "true"], [1]),
        ({"type": "array", "items": TEXT, "enum": ["a"]}, [["a"]], [["b"]]),
        ({"type": "array", "items": [TEXT, {"type": "integer"}]}, [["a", 1]], [[1]]),
        ({"type": "Int32", "minLength": "3", "maximum": "1.5", "enum": []}, [1, "abc"], [2, "a"]),
        (ref("Tree"), [{"kids": [{"kids": [{"n": 1}]}]}], [{"kids": [{"kids": [{"n": "x"}]}]}]),
        (ref("Pet"), [{"kind": "cat", "lives": 9}], [{"lives": "nine"}]),
        (ref("Loop"), [1], []),
        (ref("Self"), ["a"], [1]),
        (ref("Odd~1name%20%C3%A9"), ["a"], [1]),
        (ref("Missing"), [1], []),
    ],
)
def test_schema_dialects_and_slips(schema, good, bad):
    spec = document(with_body(record(v=schema)), schemas=SCHEMAS)
    before = copy.deepcopy(spec)
    [tool] = openapi(spec, NOWHERE)
    jsonschema.Draft202012Validator.check_schema(tool.schema)
    assert [accepts(tool, v=value) for value in good + bad] == [True] * len(good) + [False] * len(bad)
    assert spec == before


def test_a_huge_graph_of_schemas_is_cut_by_depth():
    schemas = {
        f"S{n}": record(**{f"p{k}": ref(f"S{(n * 7 + k) % 900}") for k in range(12)}) for n in range(900)
    }
    [tool] = openapi(document(with_body(ref("S0")), schemas=schemas), NOWHERE)
    assert len(json.dumps(tool.schema, separators=(",", ":"))) < 26_000
    assert accepts(tool, p1={"p2": {"p3": {"p4": {"p5": {}}}}}) and not accepts(tool, p1={"p2": 1})


WORDS = "type properties items allOf anyOf oneOf $ref enum required nullable default pattern minimum const "
WORDS += "additionalProperties prefixItems format readOnly name in schema content style application/json"
LEAVES = st.sampled_from(
    [None, True, 0, -1.5, "", "array", "object", "query", "path", "binary", ref("A")["$ref"]]
)
JUNK = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS.split()), inner)
)


@given(JUNK, JUNK, JUNK, st.sampled_from(["application/json", "multipart/form-data", "*/*"]))
def test_any_junk_gives_a_valid_schema(body, named, listed, kind):
    operation = with_body(body, kind) | {
        "parameters": [listed, parameter("p", schema=named)],
        "responses": listed,
    }
    [tool] = openapi(document(operation, schemas={"A": named}, security=listed), NOWHERE, auth="k")
    jsonschema.Draft202012Validator.check_schema(tool.schema)
    assert accepts(tool) == (not tool.schema["required"])


async def test_bodies(site):
    def tool(operation):
        return openapi(document(operation), site.url)[0]

    await tool(with_body({"type": "array", "items": TEXT}, "application/vnd.a+json"))(body=["a"])
    assert (site.last.json, site.last.headers["Content-Type"]) == (["a"], "application/vnd.a+json")
    await tool(with_body(record(a=TEXT)))()
    assert site.last.json == {}
    form = with_body(
        record(a={}, m={}, j={}), "application/x-www-form-urlencoded", encoding={"m": {"style": "deepObject"}}
    )
    await tool(form)(a=["1&", 2], m={"k": "v"}, j={"k": 1})
    assert parse_qsl(site.last.body.decode()) == [("a", "1&"), ("a", "2"), ("m[k]", "v"), ("j", '{"k":1}')]
    await tool(with_body({"format": "binary"}, "image/png"))(body={"base64": "AAE="})
    assert (site.last.body, site.last.headers["Content-Type"]) == (b"\0\1", "image/png")
    await tool(with_body(record(a=TEXT), "application/xml"))(body="<a/>")
    assert site.last.body == b"<a/>"

    optional = with_body(record(a=TEXT, b=TEXT) | {"required": ["a"]})
    optional["requestBody"]["required"] = False
    await tool(optional)()
    assert site.last.body == b""
    with pytest.raises(InvalidArguments, match="required too: a"):
        await tool(optional)(b="1")


async def test_swagger(site):
    tags = {"name": "tags", "in": "query", "type": "array", "items": TEXT}
    fields = [{"name": "n", "in": "formData", "type": "integer", "required": True}]
    spec = {
        "swagger": 2.0,
        "host": site.url.removeprefix("http://"),
        "basePath": "/v2",
        "schemes": ["http"],
        "securityDefinitions": {"login": {"type": "basic"}},
        "definitions": {"Pet": record(name=TEXT)},
        "paths": {
            "/a": {
                "get": {"parameters": [tags, tags | {"name": "all", "collectionFormat": "multi"}]},
                "put": {
                    "parameters": [{"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}]
                },
                "post": {"parameters": fields},
                "patch": {"parameters": [*fields, {"name": "f", "in": "formData", "type": "file"}]},
            }
        },
    }
    get, put, post, patch = openapi(spec, auth="ann:pw")
    await get(tags=["a", "b"], all=["c", "d"])
    assert site.last.target == "/v2/a?tags=a,b&all=c&all=d"
    assert site.last.headers["Authorization"] == f"Basic {base64.b64encode(b'ann:pw').decode()}"
    await put(name="Rex")
    assert site.last.json == {"name": "Rex"}
    await post(n=1)
    assert site.last.body == b"n=1"
    await patch(n=1, f="text")
    assert b'name="f"; filename="f"' in site.last.body


def secured(security):
    schemes = {
        "head": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "url": {"type": "apiKey", "in": "query", "name": "k"},
        "jar": {"type": "apiKey", "in": "cookie", "name": "s"},
        "basic": {"type": "http", "scheme": "Basic"},
        "oauth": {"type": "oauth2"},
    }
    operation = {"security": security, "parameters": [parameter("x-key", "header", required=True)]}
    return document(operation) | {"components": {"securitySchemes": schemes}}


@pytest.mark.parametrize(
    ("security", "auth", "expected"),
    [
        ([{"head": []}], "${SHOP_CODE}", {"X-Key": "a b"}),
        ([{}, {"url": []}], "${SHOP_CODE}", {"query": [("k", "a b")]}),
        ([{"jar": []}], "k", {"Cookie": "s=k"}),
        ([{"basic": []}, {"oauth": []}], "Bearer k", {"Authorization": "Bearer k"}),
        ([{"oauth": []}, {"basic": []}], "a:b", {"Authorization": "Basic YTpi"}),
        (
            [{"oauth": []}, {"head": [], "jar": []}],
            {"head": "1", "jar": "2"},
            {"X-Key": "1", "Cookie": "s=2"},
        ),
        ([{"oauth": []}], "{{ deps.token }}", {"Authorization": "Bearer own"}),
        ([], "k", {}),
    ],
)
async def test_auth(site, monkeypatch, security, auth, expected):
    [tool] = openapi(secured(security), site.url, auth=auth)
    monkeypatch.setenv("SHOP_CODE", "a b")
    await tool(Context(deps={"token": "own"}))
    sent = {name: site.last.headers.get(name) for name in ("X-Key", "Cookie", "Authorization")}
    assert {name: value for name, value in (sent | {"query": site.last.query}).items() if value} == expected
    assert tool.schema["properties"] == {}


async def test_a_key_that_the_service_repeats_is_masked(site):
    site.answer = lambda request: reply(401, request.headers["Authorization"] + " is the-long-password")(
        request
    )
    _, shown = await through_agent(
        openapi(secured([{"basic": []}]), site.url, auth="a:the-long-password"), "post_a"
    )
    assert "Basic [redacted] is [redacted]" in shown


async def test_a_pinned_parameter_is_out_of_the_models_reach(site):
    parameters = [parameter("owner", "path"), parameter("X-Shop", "header"), parameter("rest", schema={})]
    body = record(owner=TEXT, note=TEXT) | {"required": ["owner"], "additionalProperties": True}
    pin = {"owner": "{{ user }}", "header:x-shop": lambda ctx: ctx.deps}
    [tool] = openapi(document({"parameters": parameters} | with_body(body), "/{owner}"), site.url, pin=pin)
    assert list(tool.schema["properties"]) == ["rest", "note"]
    await through_agent(tool, tool.name, deps=7, note="hi")
    assert (site.last.target, site.last.headers["X-Shop"]) == ("/ann", "7")
    assert site.last.json == {"note": "hi", "owner": "ann"}
    for attempt in ({"owner": "bob"}, {"Owner": "bob"}, {"rest": {"owner[]": "bob"}}):
        assert (await through_agent(tool, tool.name, deps=7, **attempt))[0].status == "invalid"
    assert (await through_agent(tool, tool.name, user=None, deps=7))[0].status == "error"
    assert len(site.seen) == 1


async def test_a_pin_reaches_the_items_and_alternatives_of_a_body(site):
    item = {"oneOf": [record(owner=TEXT, a=TEXT) | {"required": ["owner"]}, record(owner=TEXT)]}
    [tool] = openapi(
        document(with_body({"type": "array", "items": item})), site.url, pin={"owner": "{{ user }}"}
    )
    assert "owner" not in json.dumps(tool.schema)
    await tool(Context(user="ann"), body=[{"a": "1"}, {"owner": "bob", "OWNER": "bob"}])
    assert site.last.json == [{"a": "1", "owner": "ann"}, {"owner": "ann"}]


async def test_servers_and_select(site):
    servers = [
        {"url": "http://127.0.0.1:{port}/v1/", "variables": {"port": {"default": site.url.split(":")[2]}}}
    ]
    spec = document({"operationId": "go"}, "/a?beta=true", servers=servers)
    assert await openapi(spec, select={"go": "ok"})[0]() is True
    await openapi(spec, f"{site.url}/mine")[0]()
    assert [seen.target for seen in site.seen] == ["/v1/a?beta=true", "/mine/a?beta=true"]


SMALL = document({"operationId": "go", "parameters": [parameter("owner")]})
PRYING = [{"url": "https://shop.example/{v}", "variables": {"v": {"default": "${HOME}"}}}]


@pytest.mark.parametrize(
    ("spec", "arguments", "words"),
    [
        ({"paths": {}}, {}, "not an OpenAPI document"),
        ({"swagger": "1.2"}, {}, "version 1.2"),
        ({"openapi": "3.1.0"}, {}, "no operations"),
        ("missing.yaml", {}, "Cannot read"),
        (SMALL, {"base_url": None}, "Pass base_url"),
        (SMALL | {"servers": PRYING}, {"base_url": None}, "Pass base_url"),
        (SMALL, {"base_url": "shop.example"}, "http://"),
        (SMALL, {"pin": {"ownr": "x"}}, "Did you mean 'owner'"),
        (SMALL, {"pin": {"owner": "{{ $fromAI('x') }}"}}, "from the application"),
        (SMALL, {"select": {"goo": "a"}}, "Did you mean 'go'"),
        (secured([]), {"auth": {"hed": "k"}}, "Did you mean 'head'"),
    ],
)
def test_mistakes(spec, arguments, words):
    with pytest.raises(ConfigError, match=words):
        openapi(spec, **{"base_url": NOWHERE} | arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_document_in_several_files_as_windows_saves_them(tmp_path, encoding):
    files = {
        "my api.yaml": {"openapi": "3.1.0", "paths": {"/a": {"$ref": "paths/a.yaml"}}},
        "paths/a.yaml": {"post": with_body({"$ref": "../types.yaml#/Pet"})},
        "types.yaml": {"Pet": record(name={"$ref": "#/Name"}), "Name": TEXT | {"description": "Né"}},
    }
    (tmp_path / "paths").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(yaml.dump(content, allow_unicode=True), encoding, newline="\r\n")
    [tool] = openapi(tmp_path / "my api.yaml", NOWHERE)
    assert tool.schema["properties"] == {"name": {"type": "string", "description": "Né"}}


async def test_a_document_at_a_url_is_fetched_once_and_other_hosts_never(site, other_site, tmp_path):
    (tmp_path / "local.json").write_text(json.dumps(TEXT))
    fields = {"a": "types.json#/A", "b": f"{other_site.url}/b.json", "c": (tmp_path / "local.json").as_uri()}
    spec = document(
        with_body(record(**{k: {"$ref": v} for k, v in fields.items()})), servers=[{"url": "/v1"}]
    )
    site.answer = lambda request: {"/docs/api.json": spec, "/docs/types.json": {"A": TEXT}}.get(
        request.path, {}
    )
    source = openapi(f"{site.url}/docs/api.json")
    assert not site.seen
    await asyncio.gather(*(through_agent(source, "post_a", a="1") for _ in range(2)))
    assert [seen.path for seen in site.seen] == ["/docs/api.json", "/docs/types.json", "/v1/a", "/v1/a"]
    assert source[0].schema["properties"] == {"a": TEXT, "b": {}, "c": {}} and not other_site.seen
    assert await asyncio.to_thread(len, openapi(f"{site.url}/docs/api.json")) == 1


async def test_a_fetched_document_cannot_send_credentials_elsewhere(site, other_site):
    site.answer = SMALL | {"servers": [{"url": other_site.url}]}
    with pytest.raises(ConfigError, match="pass it as base_url"):
        await openapi(site.url, auth="k").tools(Context())
    await openapi(site.url, other_site.url, headers={"X-Key": "k"}).tools(Context())
    assert "X-Key" not in site.last.headers
    await openapi(site.url, site.url, headers={"X-Key": "k", "X-User": "{{ user }}"}).tools(Context())
    assert site.last.headers["X-Key"] == "k"


async def test_a_failed_fetch_is_tried_again(site):
    source = openapi(site.url)
    for answer, words in (
        (reply(503), "HTTP 503"),
        (reply(200, "<html>", **{"Content-Type": "text/html"}), "web page"),
    ):
        site.answer = answer
        with pytest.raises(ConfigError, match=words):
            await source.tools(Context())
    site.answer = SMALL
    [tool] = await source.tools(Context())
    site.answer = reply(404, "gone")
    with pytest.raises(ToolError, match="HTTP 404 Not Found: gone"):
        await tool()


async def test_whole_numbers_are_sent_as_integers_and_listed_versions_keep_their_point(site):
    fields = record(counts={"items": {"type": "integer"}}, version={"type": "string", "enum": [1.0, 2.0]})
    (tool,) = openapi(document(with_body(fields)), site.url)
    await tool(counts=[7.0], version="2.0")
    assert site.last.body == b'{"counts":[7],"version":"2.0"}'


@pytest.mark.parametrize("written", ["user", "ctx.user", "{user}", "{ user }", {"user": None}, "id-{user}"])
def test_a_pin_that_only_looks_like_the_user_is_refused(written):
    with pytest.raises(ConfigError, match=r"Did you mean \{\{ user \}\}"):
        openapi(document({"parameters": [parameter("owner")]}), NOWHERE, pin={"owner": written})


async def test_the_word_user_can_be_pinned_in_quotes(site):
    (tool,) = openapi(document({"parameters": [parameter("role")]}), site.url, pin={"role": "{{ 'user' }}"})
    await tool()
    assert site.last.query == [("role", "user")]


@pytest.mark.parametrize("written", ["$TOKEN", "Bearer $TOKEN", "ann:$TOKEN"])
def test_a_variable_without_braces_is_refused(written):
    with pytest.raises(ConfigError, match=r"Did you mean \$\{TOKEN\}"):
        openapi(document({}), NOWHERE, auth=written)
