import os

import pytest

from handspan.tracing import export_to, uninstrument
from tests.support.collector import Collector


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "PHOENIX_", "ARIZE_"))]:
        monkeypatch.delenv(name)
    yield
    uninstrument()


@pytest.fixture
def collector():
    with Collector() as collector:
        collector.provider = export_to(collector.url, "tests")
        yield collector
        collector.provider.shutdown()
