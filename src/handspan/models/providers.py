"""Every provider, as a row of data."""

import re
from typing import Literal

import msgspec

from handspan.types.errors import ConfigError

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
IMAGES_AND_PDF = IMAGES | {PDF}


class Provider(msgspec.Struct, frozen=True, eq=False):
    name: str
    url: str  # empty where each customer has their own
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...] = ()
    codec: str = "openai_chat"  # a module of this package
    version_path: str = ""  # added to a base URL that names no version
    key_header: str = "authorization"
    self_hosted: bool = False  # needs no key, and costs nothing
    media: frozenset[str] = IMAGES
    call_id: str = r"(?s).+"  # the ids that it accepts
    # When it takes a schema for the answer. "alone": only without tools, which the schema would shut out.
    output: Literal["always", "alone", "never"] = "alone"

    # The rest are the ways in which Chat Completions hosts differ.
    cap_field: str = "max_tokens"
    stream_options: bool = True  # usage in a stream has to be asked for
    named_choice: bool = True  # `tool_choice` can name a tool
    reasoning: Literal["effort", "object", "switch"] = "effort"
    needs_reasoning_content: bool = False  # on every turn with calls
    needs_answer_after_results: bool = False  # a user's message may not follow a tool's
    pdf_as_url: bool = False
    resells: bool = False  # models are "vendor/name", and each vendor's own rules hold


_ROWS = (
    Provider(
        "openai",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL",),
        codec="openai_responses",
        media=IMAGES_AND_PDF,
        call_id=r".{1,64}",
        output="always",
    ),
    Provider(
        "openai-chat",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL",),
        media=IMAGES_AND_PDF,
        output="always",
        cap_field="max_completion_tokens",
    ),
    Provider(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("ANTHROPIC_BASE_URL",),
        codec="anthropic",
        version_path="/v1",
        key_header="x-api-key",
        media=IMAGES_AND_PDF,
        call_id=r"[a-zA-Z0-9_-]+",
        output="always",
    ),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL",),
        codec="gemini",
        version_path="/v1beta",
        key_header="x-goog-api-key",
        output="always",
        media=IMAGES_AND_PDF - {"image/gif"} | {"image/heic", "image/heif"},
    ),
    Provider(
        "bedrock",
        "https://bedrock-runtime.{region}.amazonaws.com",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
        codec="bedrock",
        media=IMAGES_AND_PDF,
        call_id=r"[a-zA-Z0-9_.:-]{1,64}",
        output="always",
    ),
    Provider(
        "azure",
        "",
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        ("AZURE_OPENAI_ENDPOINT",),
        version_path="/openai/v1",
        key_header="api-key",
        media=IMAGES_AND_PDF,
        call_id=r".{1,40}",
        output="always",
        cap_field="max_completion_tokens",
    ),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        media=IMAGES_AND_PDF,
        reasoning="object",
        resells=True,
    ),
    Provider("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), cap_field="max_completion_tokens"),
    Provider(
        "deepseek",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        media=frozenset(),
        output="never",
        reasoning="switch",
        needs_reasoning_content=True,
    ),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        media=IMAGES_AND_PDF,
        call_id=r"[a-zA-Z0-9]{9}",
        stream_options=False,
        needs_answer_after_results=True,
        pdf_as_url=True,
    ),
    Provider("xai", "https://api.x.ai/v1", ("XAI_API_KEY",)),
    Provider("together", "https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    Provider("fireworks", "https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    Provider(
        "cerebras", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), cap_field="max_completion_tokens"
    ),
    Provider(
        "ollama",
        "http://localhost:11434",
        ("OLLAMA_API_KEY",),
        ("OLLAMA_BASE_URL",),
        version_path="/v1",
        self_hosted=True,
    ),
    Provider(
        "vllm",
        "http://localhost:8000",
        ("VLLM_API_KEY",),
        ("VLLM_BASE_URL",),
        version_path="/v1",
        self_hosted=True,
    ),
    Provider(
        "llamacpp",
        "http://localhost:8080",
        ("LLAMA_API_KEY",),
        version_path="/v1",
        self_hosted=True,
        named_choice=False,
    ),
    Provider(
        "lmstudio", "http://localhost:1234", (), version_path="/v1", self_hosted=True, named_choice=False
    ),
)
PROVIDERS = {row.name: row for row in _ROWS}

# What people type in place of a provider: its maker, or the start of a model's name.
_LIKELY = {
    "anthropic": "claude",
    "openai": r"gpt|o\d|chatgpt|openai-?resp",
    "gemini": "gemini|google",
    "bedrock": r"aws|amazon|arn|(us|eu|apac|global)\.",
    "mistral": r"\w+stral",
    "xai": "grok",
    "deepseek": "deepseek",
}


def find_provider(spec: str) -> Provider:
    """Read a provider as people write it ("OpenAI", "llama.cpp"), or say what they may have meant."""
    import difflib

    prefix, colon, name = spec.strip().partition(":")
    for row in _ROWS:
        if re.sub(r"[-_. ]", "", prefix.lower()) == row.name.replace("-", ""):
            return row
    known = [*PROVIDERS, "local"]
    head, slash, rest = spec.strip().partition("/")
    likely = [provider for provider, start in _LIKELY.items() if re.match(start, prefix.lower())]
    close = difflib.get_close_matches(prefix.lower(), known, 1, 0.7)
    if slash and head.lower() in known:
        guess = f"{head.lower()}:{rest}"
    elif close and (colon or not likely):
        guess = f"{close[0]}:{name}".rstrip(":")
    elif likely:
        guess = f"{likely[0]}:{name if colon and not name.isdigit() else spec.strip()}"
    else:
        guess = ""
    cause = f"Unknown provider {prefix!r}." if colon else f"The model {spec!r} names no provider."
    hint = f"Did you mean {guess!r}?" if guess else "Write 'provider:name'."
    raise ConfigError(f"{cause} {hint} The providers are {', '.join(known)}.")
