"""Traces of runs. Only `instrument` and `export_to` need OpenTelemetry."""

from handspan.tracing.helpers import traced
from handspan.tracing.setup import export_to, instrument, uninstrument

__all__ = ["export_to", "instrument", "traced", "uninstrument"]
