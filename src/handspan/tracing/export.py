"""A tracer provider that sends spans to Phoenix, Arize AX or any OTLP collector, off the run's thread."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from handspan.runtime.secrets import is_secret_name, redact, register_secret
from handspan.tracing.attributes import MAX_ATTRIBUTES
from handspan.types.errors import ConfigError

STALL_SECONDS = 3
MAX_QUEUED_SPANS = 8192
_BATCH = 64  # an LLM span can be large
_PATH = "/v1/traces"
_PROJECT = "openinference.project.name"


class _Exporter(OTLPSpanExporter):
    last_success = 0.0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self.last_success = time.monotonic()
        return result


class _Batches(BatchSpanProcessor):
    """The SDK's shutdown waits 30 s for a dead collector and takes no timeout, so it runs on a thread."""

    def __init__(self, exporter: _Exporter) -> None:
        super().__init__(exporter, MAX_QUEUED_SPANS, schedule_delay_millis=1000, max_export_batch_size=_BATCH)
        self._sender = exporter
        self._start_closer()  # now, since no thread can be started at exit
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_closer)

    def _start_closer(self) -> None:
        self._closing = threading.Event()
        self._closer = threading.Thread(target=self._close, name="handspan-traces", daemon=True)
        self._closer.start()

    def _close(self) -> None:
        self._closing.wait()
        super().shutdown()  # type: ignore[no-untyped-call]

    def shutdown(self) -> None:
        """Wait only while the collector takes spans."""
        self._closing.set()
        began = time.monotonic()
        while self._closer.is_alive():
            left = max(began, self._sender.last_success) + STALL_SECONDS - time.monotonic()
            if left <= 0:
                return
            self._closer.join(left)


def provider_for(
    destination: str, project: str | None, api_key: str | None, headers: Mapping[str, str]
) -> TracerProvider:
    url, own_headers, usual_project = resolve(destination, api_key)
    sent = own_headers | {name.lower(): value.strip() for name, value in headers.items()}
    for name, value in sent.items():
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The value for the header {name!r} has a character that HTTP cannot send.")
        if is_secret_name(name):
            register_secret(value.rpartition(" ")[2])
    provider = TracerProvider(
        resource=_resource(project or usual_project),
        span_limits=SpanLimits(max_span_attributes=MAX_ATTRIBUTES),
    )
    provider.add_span_processor(_Batches(_Exporter(endpoint=url, headers=sent)))
    return provider


def resolve(destination: str, api_key: str | None) -> tuple[str, dict[str, str], str | None]:
    """The URL, the headers, and the project that the product's own variables name."""
    match destination.strip().lower():
        case "phoenix":
            base = _variable("PHOENIX_COLLECTOR_ENDPOINT") or "http://localhost:6006"
            project = _variable("PHOENIX_PROJECT") or _variable("PHOENIX_PROJECT_NAME")
            return _traces_url(base), _bearer(api_key or _variable("PHOENIX_API_KEY")), project
        case "arize":
            key, space = api_key or _variable("ARIZE_API_KEY"), _variable("ARIZE_SPACE_ID")
            if not (key and space):
                raise ConfigError("Arize needs ARIZE_SPACE_ID and ARIZE_API_KEY. Set both, from your space.")
            # Arize's own clients and examples differ on these names.
            headers = dict.fromkeys(("authorization", "arize-api-key", "api_key"), key.strip())
            headers |= dict.fromkeys(("arize-space-id", "space_id"), space)
            base = _variable("ARIZE_COLLECTOR_ENDPOINT") or "https://otlp.arize.com"
            return _traces_url(base), headers, _variable("ARIZE_PROJECT_NAME")
    return _traces_url(destination.strip(), keep_path=True), _bearer(api_key), None


def _traces_url(url: str, keep_path: bool = False) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError(
            f"Traces cannot go to {redact(url)!r}. Use 'phoenix', 'arize' or a URL such as "
            "http://localhost:4318."
        )
    if parts.username:
        raise ConfigError("A collector's URL cannot hold a password. Pass api_key= or headers=.")
    base = parts.path.rstrip("/").removesuffix(_PATH).removesuffix("/v1")
    return url if keep_path and base else parts._replace(path=base + _PATH).geturl()


def _resource(project: str | None) -> Resource:
    """The standard variables fill in what the caller left out."""
    given = Resource.create().attributes
    name = project or given.get(_PROJECT) or "handspan"
    unnamed = str(given["service.name"]).startswith("unknown_service")
    return Resource.create({_PROJECT: name} | ({"service.name": name} if unnamed else {}))


def _bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key.strip()}"} if key else {}


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
