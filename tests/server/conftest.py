import contextlib

import pytest

from handspan.server import create_app
from tests.support.browser import serve as serve
from tests.support.served import TOKENS, Shop, client


@pytest.fixture
def shop(tmp_path, serve):
    """It asks for `serve` so as to end first, since a server waits for a started write."""
    made = Shop(f"sqlite:///{tmp_path / 'runs.db'}")
    yield made
    made.release.set()


@pytest.fixture
def connect(serve):
    """`connect(url, user)` gives an HTTP client."""
    with contextlib.ExitStack() as stack:
        yield lambda url, user="ann": stack.enter_context(client(url, user))


@pytest.fixture
def url(shop, serve):
    return serve(
        create_app(shop.agent, token=TOKENS, deps=lambda user, conversation: f"{user}/{conversation}")
    )


@pytest.fixture
def ann(url, connect):
    return connect(url)
