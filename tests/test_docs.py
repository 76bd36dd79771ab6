"""The manual's code blocks run, each page in an empty folder of its own.

A block with title="name" is saved as that file. The other Python blocks run as one script. In a console
block each `$ handspan` line runs; in an sh block, which serves or needs the outside, it is only parsed.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import handspan
from handspan.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("examples/*/README.md"))]
STAND_IN = [sys.executable, str(ROOT / "tests/support/stand_in.py")]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    found = BLOCK.findall(page.read_text())
    return [
        body.replace("\\\n", " " if language != "python" else "\\\n")
        for kind, title, body in found
        if kind == language and not title
    ]


def commands(page):
    return [
        line[2:]
        for body in blocks(page, "console")
        for line in body.splitlines()
        if re.match(r"\$ .*handspan ", line)
    ]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or commands(page)], ids=name
)
def test_the_examples_run(page, tmp_path):
    for _, title, body in BLOCK.findall(page.read_text()):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(body)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    kept = {
        key: value
        for key, value in os.environ.items()
        if key in ("PATH", "LANG", "AWS_EC2_METADATA_DISABLED")
    }
    lines = [
        f'handspan() {{ {shlex.join(STAND_IN)} handspan "$@"; }}',
        shlex.join([*STAND_IN, "python", "page.py"]),
    ]
    done = subprocess.run(
        ["sh", "-ec", "\n".join(lines + commands(page))],
        cwd=tmp_path,
        env=kept | {"HOME": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def shown_commands(page):
    for body in blocks(page, "sh") + blocks(page, "console"):
        for found in re.finditer(r"(?:^|[ /])handspan ((?:%s)\b.*)" % "|".join(COMMANDS), body, re.MULTILINE):  # noqa: UP031
            words = shlex.split(found[1], comments=True)
            yield words[
                : next((n for n, word in enumerate(words) if word in ("|", ">", "<", "&", "&&")), None)
            ]


@pytest.mark.parametrize("page", [page for page in ALL_PAGES if any(shown_commands(page))], ids=name)
def test_the_commands_shown_have_those_options(page):
    for words in shown_commands(page):
        command = main
        while isinstance(command, click.Group) and words:
            inner = command.get_command(None, words[0])
            assert inner, words
            command = inner
            _, words, _ = command.make_parser(click.Context(command)).parse_args(words[1:])


@pytest.mark.parametrize("page", ALL_PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", BLOCK.sub("", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = PAGES[0].read_text(), (ROOT / "docs/reference.md").read_text()
    assert [name(page) for page in PAGES[1:] if name(page) not in readme] == []
    assert [each for each in handspan.__all__ if not re.search(rf"`@?{each}\b", reference)] == []
