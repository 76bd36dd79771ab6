"""Names, keys, addresses, proxies and signing."""

import datetime
import socket
import subprocess
import sys
from urllib.parse import quote

import pytest
from pydantic import SecretStr
from yarl import URL

from handspan import Agent, Limits, RunError, get_model
from handspan.models.aws import Credentials, signature_headers
from handspan.models.providers import PROVIDERS
from handspan.models.route import route_to
from handspan.runtime.secrets import redact
from handspan.types.errors import ConfigError, ModelError
from handspan.types.model import Settings
from tests.support.wire import FORMATS, KEY, MODELS, Fail, Say, WireServer, call

ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/ab1"


def route(spec, base_url=None, api_key="key"):
    return route_to(get_model(spec, base_url=base_url, api_key=api_key)._target)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("gpt-5", "'openai:gpt-5'"),
        ("claude-haiku-4-5", "'anthropic:claude-haiku-4-5'"),
        ("antropic:claude", "'anthropic:claude'"),
        ("google:gemini-3", "'gemini:gemini-3'"),
        ("openai/gpt-5", "'openai:gpt-5'"),
        ("us.amazon.nova-pro-v1:0", "'bedrock:us.amazon.nova-pro-v1:0'"),
        ("qwen3:8b", "The providers are openai, "),
        ("openai", "'openai:MODEL'"),
        ("openai: ", "'openai:MODEL'"),
        ("", "provider:name"),
        ([], "a list of those"),
        (None, "a list of those"),
    ],
)
def test_a_wrong_name_gets_advice(spec, advice):
    with pytest.raises(ConfigError) as raised:
        get_model(spec)
    assert advice in str(raised.value)


def test_names_as_people_write_them():
    names = [
        get_model(spec).name for spec in (" OpenAI: gpt-5\n", "llama.cpp:m", "LM-Studio:m", "ollama:qwen3:8b")
    ]
    assert names == ["openai:gpt-5", "llamacpp:m", "lmstudio:m", "ollama:qwen3:8b"]


def test_one_key_is_not_shared_between_providers():
    with pytest.raises(ConfigError, match="several providers"):
        get_model(["openai:a", "groq:b"], api_key="key")


def test_building_a_model_imports_no_http_client():
    code = "import sys, handspan; handspan.get_model(['gemini:a', 'groq:b']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"aiohttp", "handspan.models.codec"} & set(loaded.split())


@pytest.mark.parametrize(
    ("spec", "base_url", "url"),
    [
        ("openai:m", None, "https://api.openai.com/v1/responses"),
        ("openai-chat:m", "http://h:1/v1/", "http://h:1/v1/chat/completions"),
        ("openai-chat:m", "http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        ("anthropic:m", None, "https://api.anthropic.com/v1/messages"),
        ("anthropic:m", "http://h/v1", "http://h/v1/messages"),
        (
            "gemini:models/m?x",
            None,
            "https://generativelanguage.googleapis.com/v1beta/models/m%3Fx:generateContent",
        ),
        ("azure:d", "https://r.openai.azure.com/", "https://r.openai.azure.com/openai/v1/chat/completions"),
        ("azure:d", "https://r/openai", "https://r/openai/v1/chat/completions"),
        (
            "azure:d",
            "https://r/openai/deployments/d?api-version=1",
            "https://r/openai/deployments/d/chat/completions?api-version=1",
        ),
        ("ollama:m", None, "http://localhost:11434/v1/chat/completions"),
        (
            f"bedrock:{ARN}",
            None,
            f"https://bedrock-runtime.eu-west-1.amazonaws.com/model/{quote(ARN, safe='')}/converse",
        ),
    ],
)
def test_addresses(spec, base_url, url):
    assert str(route(spec, base_url).url) == url


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_every_provider_completes_a_tool_run_with_its_own_variable(provider, monkeypatch):
    row = PROVIDERS[provider]
    for variable in row.key_variables[:1]:
        monkeypatch.setenv(variable, f"{KEY}\r\n")

    def ping() -> str:
        """Answer."""
        return "pong"

    with WireServer(Say(calls=[call("ping")]), "Done.") as server:
        assert (await Agent(server.model(provider, api_key=None), tools=[ping]).run("Go.")).output == "Done."
    sent = server.requests[0].headers.get(row.key_header, "").removeprefix("Bearer ")
    assert (sent, server.requests[1].results) == (KEY if row.key_variables else "", ["pong"])


@pytest.mark.parametrize("provider", [name for name, row in PROVIDERS.items() if not row.self_hosted])
def test_a_missing_key_names_its_variable(provider, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:9")
    with pytest.raises(ConfigError, match=PROVIDERS[provider].key_variables[0]) as raised:
        Agent(f"{provider}:m").run_sync("Hi")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "localhost:8000/v1"}, "base_url must be a URL"),
        ({"base_url": "http://[/"}, "base_url must be a URL"),
        ({"api_key": "sk-abc\nx-evil: 1"}, "line break"),
        ({"base_url": "http://ann:secret@h", "api_key": "k"}, "user name"),
    ],
)
def test_set_up_mistakes(options, cause):
    with pytest.raises(ConfigError, match=cause):
        route("openai-chat:m", **options)


@pytest.mark.parametrize("format", FORMATS)
async def test_variables_count_whenever_they_are_set(format, monkeypatch):
    agent = Agent(f"{format}:{MODELS[format]}")
    for answer in ("First.", "Second."):
        with WireServer(answer) as server:
            for name, value in server.environment().items():
                monkeypatch.setenv(name, value)
            assert (await agent.run("Hi")).output == answer


@pytest.mark.parametrize("format", FORMATS)
async def test_a_custom_address_needs_no_key(format):
    with WireServer("Hello.") as server:
        await Agent(
            server.model(format, api_key=None), settings=Settings(extra={"extra_headers": {"x-a": "b"}})
        ).run("Hi")
    headers = server.requests[0].headers
    assert headers["x-a"] == "b" and PROVIDERS[format].key_header not in headers


def test_a_given_key_is_a_secret_at_once():
    model = get_model("groq:m", api_key=SecretStr("given-key-0123456789"))
    assert "given-key" not in redact("It is given-key-0123456789") + repr(model)


async def test_proxy_variables(monkeypatch):
    with WireServer("Proxied.") as proxy, WireServer("Direct.") as server:
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        agent = Agent(server.model())
        assert (await agent.run("Hi")).output == "Proxied."
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (await agent.run("Hi")).output == "Direct."
    assert proxy.requests[0].path == f"{server.url}/chat/completions"


async def test_a_refused_connection_names_the_address():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = "{}:{}".format(*unheard.getsockname())
        with pytest.raises(ModelError, match=f"could not connect to {place}"):
            await Agent(get_model("vllm:m", base_url=f"http://{place}")).run("Hi")


async def test_when_every_model_fails_each_is_named():
    with WireServer(Fail(404, "No such model")) as server, pytest.raises(ModelError) as raised:
        await Agent(["groq:m", server.model("anthropic")]).run("Hi")
    assert "GROQ_API_KEY" in str(raised.value) and "No such model" in str(raised.value)


async def test_a_cost_limit_needs_a_price_unless_the_model_is_self_hosted():
    with WireServer("Free.") as server:
        with pytest.raises(RunError, match="No price"):
            await Agent(server.model("together", "unlisted"), limits=Limits(cost=1)).run("Hi")
        result = await Agent(server.model("vllm", "unlisted"), limits=Limits(cost=1)).run("Hi")
    assert result.usage.cost == 0


def botocore_signature(url, headers, body, credentials, region):
    pytest.importorskip("botocore")
    from botocore import auth, awsrequest
    from botocore.credentials import Credentials

    names = headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    signed = {name: headers[name] for name in names if name != "host"}
    request = awsrequest.AWSRequest("POST", url, data=body, headers=signed)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = auth.SigV4Auth(Credentials(*credentials), "bedrock", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    signer._inject_signature_to_request(request, signer.signature(text, request))
    return request.headers["Authorization"]


@pytest.mark.parametrize("token", [None, "session/token+="])
@pytest.mark.parametrize("model", [ARN, "us.amazon.nova-pro-v1:0"])
def test_the_signature_agrees_with_botocore(model, token):
    url = route(f"bedrock:{model}", "https://bedrock-runtime.eu-west-1.amazonaws.com").stream_url
    credentials = Credentials("AKIDEXAMPLE", "secret/key", token)
    now = int(datetime.datetime(2027, 1, 2, 3, 4, 5, tzinfo=datetime.UTC).timestamp())
    for each in (url, URL(f"http://localhost:8000{url.raw_path}?b=2&a=1", encoded=True)):
        headers = signature_headers(each, b"{}", credentials, "eu-west-1", now) | {
            "content-type": "application/json"
        }
        assert (headers["x-amz-date"], headers.get("x-amz-security-token")) == ("20270102T030405Z", token)
        assert headers["authorization"] == botocore_signature(
            str(each), headers, b"{}", credentials, "eu-west-1"
        )


@pytest.mark.parametrize("source", ["variables", "profile"])
async def test_what_arrives_is_signed_from_the_usual_chain(source, monkeypatch, tmp_path):
    pytest.importorskip("botocore")
    credentials = ("AKIDEXAMPLE", f"secret-key-from-{source}", "a-session-token")
    values = dict(
        zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), credentials, strict=True)
    )
    if source == "profile":
        (tmp_path / "aws-config").write_text("[profile work]\nregion = ap-south-1\n")
        (tmp_path / "aws-credentials").write_text(
            "[work]\n" + "".join(f"{k} = {v}\n" for k, v in values.items())
        )
    for name, value in (
        {"aws_profile": "work"} if source == "profile" else values | {"aws_region": "ap-south-1"}
    ).items():
        monkeypatch.setenv(name.upper(), value)
    with WireServer("Hello.") as server:
        await Agent(server.model("bedrock", api_key=None)).run("Hi")
    (seen,) = server.requests
    expected = botocore_signature(server.url + seen.path, seen.headers, seen.raw, credentials, "ap-south-1")
    assert seen.headers["authorization"] == expected
    assert redact(credentials[1]) != credentials[1]


def test_an_unknown_aws_profile_or_region_is_a_clear_error(monkeypatch):
    pytest.importorskip("botocore")
    with pytest.raises(ConfigError, match="AWS_REGION"):
        route("bedrock:m")
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(ConfigError, match="nobody"):
        route("bedrock:m")


async def test_a_long_wait_is_skipped_when_there_is_a_spare():
    with WireServer(Fail(429, headers={"retry-after": "30"})) as busy, WireServer("Spare.") as spare:
        assert (await Agent([busy.model(), spare.model()]).run("Hi")).output == "Spare."


async def test_a_404_shows_the_address_and_offers_chat_completions():
    with WireServer(Fail(404, "Not Found")) as server, pytest.raises(ModelError) as raised:
        await Agent(server.model("openai", "m")).run("Hi")
    assert "It asked http://127.0.0.1:" in str(raised.value)
    assert "/responses. If this server has only Chat Completions, use 'openai-chat:m'" in str(raised.value)
