"""Traces of runs. Only `instrument` and `export_to` need OpenTelemetry."""

from handspan.tracing.helpers import traced

__all__ = ["traced"]
