import importlib
import sys
from pathlib import Path

import pytest

from handspan.testing import ScriptedModel
from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.support.browser import serve as serve


@pytest.fixture(scope="module")
def code():
    """app.py, imported as when it is run. Other folders have an agent.py too, so the names are given back."""
    names = ("app", "agent", "desk")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        for name in names:
            patch.delitem(sys.modules, name, raising=False)
        yield importlib.import_module("app")
        for name in names:
            del sys.modules[name]


@pytest.fixture
def desk(code):
    made = code.Desk()
    made.add_samples()
    yield made
    made.close()


@pytest.fixture
def start(code, desk, serve, tmp_path):
    """Serve the desk with a scripted model, and give its URL. Each password is the name twice."""

    def started(model=None, users=("ann",)):
        for name in users:
            desk.set_password(name, name * 2)
        store = f"sqlite:///{tmp_path / 'runs.db'}"
        assistant = code.agent.replace(model=model or ScriptedModel(), store=store)
        return serve(code.create_app(desk, assistant, "a secret for tests"))

    return started
