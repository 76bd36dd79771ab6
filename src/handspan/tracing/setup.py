"""Turns OpenTelemetry tracing on and off."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from handspan.runtime.extras import require
from handspan.tracing.helpers import Active
from handspan.types.middleware import OBSERVERS

if TYPE_CHECKING:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider


def instrument(tracer_provider: "trace.TracerProvider | None" = None, *, content: bool | None = None) -> None:
    """Trace every agent from now on, to this provider or the global one. A second call replaces the first.

    With `content=False`, spans hold no prompt, argument, result or error text.
    """
    require("opentelemetry.trace", "tracing")
    from handspan.tracing.observer import Observer

    observer = Observer(tracer_provider, _content_is_allowed() if content is None else content)
    uninstrument()
    Active.observer = observer
    OBSERVERS.insert(0, observer)


def uninstrument() -> None:
    if Active.observer in OBSERVERS:
        OBSERVERS.remove(Active.observer)
    Active.observer = None


def export_to(
    destination: str,
    project: str | None = None,
    *,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    content: bool | None = None,
) -> "TracerProvider":
    """Send traces to "phoenix", "arize" or the URL of any collector of OTLP over HTTP."""
    require("opentelemetry.exporter.otlp.proto.http", "tracing")
    from handspan.tracing.export import provider_for

    provider = provider_for(destination, project, api_key, headers or {})
    instrument(provider, content=content)
    return provider


def _content_is_allowed() -> bool:
    """An application that hides content from its other instrumentation means to hide it here too."""
    capture, *hide = (
        os.environ.get(name, "").strip().lower()
        for name in (
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
            "OPENINFERENCE_HIDE_INPUTS",
            "OPENINFERENCE_HIDE_OUTPUTS",
        )
    )
    return capture not in ("false", "0", "no_content", "event_only") and "true" not in hide
