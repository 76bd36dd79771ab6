"""The manual's advice on database connections, against the libraries that it names."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

USE = """
import sqlite3, django.conf, sqlalchemy
from django.db.backends.signals import connection_created

default = {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}
django.conf.settings.configure(DATABASES={"default": default})
opened = []
connection_created.connect(lambda connection, **_: opened.append(connection), weak=False)
database = sqlite3.connect("app.db")
database.executescript("CREATE TABLE tickets (id, open); INSERT INTO tickets VALUES (1, true), (2, false)")
model = ScriptedModel([call("close_ticket", ticket=1), call("reopen_ticket", ticket=2)], "Done.")
sessions = sessionmaker(sqlalchemy.create_engine("sqlite:///app.db"))
Agent(model, tools=[close_ticket, reopen_ticket]).run_sync("Go.", deps=sessions)
assert database.execute("SELECT open FROM tickets").fetchall() == [(0,), (1,)]
assert [each.connection for each in opened] == [None]
"""


def test_blocking_tools_commit_and_close(tmp_path):
    pytest.importorskip("django")
    pytest.importorskip("sqlalchemy")
    page = (
        (Path(__file__).parents[2] / "docs/durability.md").read_text().partition("## Database connections")[2]
    )
    imports = "from handspan import Agent, Context, tool\nfrom handspan.testing import ScriptedModel, call"
    script = "\n".join([imports, *re.findall(r"```python\n(.*?)```", page, re.DOTALL), USE])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
