"""Fuzzes the templates of `http_tool`. Run: python fuzz/templates.py -max_total_time=60

A template either is refused with a ConfigError or makes a tool. Whatever the model then gives that tool,
the request keeps its host, its number of path segments, its query names and the shape of its JSON.
"""

import contextlib
import json
import sys

import atheris

with atheris.instrument_imports(include=["handspan"]):
    from handspan.sources.http.declared import http_tool
    from handspan.types.context import Context
    from handspan.types.errors import ConfigError, InvalidArguments

PIECES = [
    *("{{ $fromAI('x') }}", "{{ user }}", "${FUZZ_UNSET:-v}", "{{", "}}", "$fromAI(", "'x'", "'json'"),
    *("/*", "*/", '{"a":', *"),'\"`\\/?#&=@:.%{}[]"),
]


def text(data):
    count = data.ConsumeIntInRange(0, 12)
    return "".join(
        data.PickValueInList(PIECES) if data.ConsumeBool() else data.ConsumeUnicode(3) for _ in range(count)
    )


def shape(tool, value):
    ctx = Context(user=value, arguments=dict.fromkeys(tool.schema["properties"], value))
    try:
        tool.request(ctx).send(None)  # it never waits, so it needs no event loop
    except StopIteration as done:
        request = done.value
    assert not any(char in header for header in request.headers.values() for char in "\r\n\0")
    url, body = request.url, None
    if request.headers["Content-Type"] == "application/json":
        body = json.loads(request.body, object_pairs_hook=len, parse_int=str, parse_float=str)
        body = type(body), body if isinstance(body, int) else len(body) if isinstance(body, list) else 0
    query = url.raw_query_string
    return (url.origin(), url.raw_path.count("/"), query.count("="), url.raw_fragment, body), query.count("&")


def check(raw):
    data = atheris.FuzzedDataProvider(raw)
    url, header, body, value = (text(data) for _ in range(4))
    try:
        tool = http_tool("t", "", f"https://shop.example{url}", "POST", headers={"A": header}, body=body)
    except ConfigError:
        return
    with contextlib.suppress(InvalidArguments, ConfigError, UnicodeEncodeError):
        (given, joints), (usual, usual_joints) = shape(tool, value), shape(tool, "plain")
        assert given == usual
        assert joints == usual_joints if value else joints <= usual_joints  # a wholly empty field is left out


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
