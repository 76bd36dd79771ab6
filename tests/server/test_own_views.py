"""The Django view in the docs, served for real. Its FastAPI twin checks itself on the page."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"

SITE = """
import types
import django.conf, django.core.asgi, django.urls
from handspan import Agent, RunError, events
from handspan.testing import ScriptedModel
from tests.support.browser import serving
from tests.support import served

django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
agent = Agent(ScriptedModel("Hello there"))

async def signed_in(request):
    async def auser():
        return types.SimpleNamespace(is_authenticated=True, pk=7)

    request.auser = auser
    return await ask(request)

urlpatterns = [django.urls.path("ask", signed_in)]
with serving(django.core.asgi.get_asgi_application()) as url, served.client(url) as client:
    for _ in range(2):
        seen = served.events(client.post("/ask", data={"prompt": "Hi"}))
        print([event.get("text", event["type"]) for event in seen])
"""


def test_the_django_view_streams():
    page = PAGE.read_text()
    frames = re.search(r"^async def frames.*?(?=^@app)", page, re.DOTALL | re.MULTILINE)[0]
    view = re.search(r"^from django.*?(?=^```)", page, re.DOTALL | re.MULTILINE)[0]
    command = [sys.executable, "-c", frames + view + SITE]
    done = subprocess.run(command, cwd=PAGE.parents[1], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["['Hello', ' there']", "['failed']"], done.stderr
