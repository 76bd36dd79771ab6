import pytest

from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.support.browser import serve as serve
from tests.support.served import Shop


@pytest.fixture
def shop(tmp_path, serve):
    """It asks for `serve` so as to end first, since a server waits for a started write."""
    made = Shop(f"sqlite:///{tmp_path / 'runs.db'}")
    yield made
    made.release.set()
