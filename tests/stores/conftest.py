import pytest

from handspan.stores import MemoryStore, get_store
from handspan.types import store as seam
from tests.support.services import postgres_url  # noqa: F401


@pytest.fixture
def sqlite_url(tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    yield url
    get_store(url).close()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request):
    if request.param == "memory":
        return MemoryStore()
    return get_store(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(seam, "BUSY_SECONDS", 0.1)
