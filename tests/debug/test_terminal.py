"""The commands on a pseudo-terminal, as a developer meets them."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

import psutil
import pytest

pty = pytest.importorskip("pty", reason="this system has no pseudo-terminals")

TIMEOUT = 1.0


class Terminal:
    def __init__(self, desk, command, **variables):
        self.screen, self._seen = "", 0
        self.fd, child = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "handspan", *command.split()],
            stdin=child,
            stdout=child,
            stderr=child,
            cwd=desk.folder,
            env=desk.environment | variables | {"TERM": "dumb"},
        )
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *args):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def interrupt(self):
        """readline misses a signal that comes between its prompt and its wait for a key."""
        process, asleep = psutil.Process(self.process.pid), 0
        while asleep < 5:
            asleep = asleep + 1 if process.status() == psutil.STATUS_SLEEPING else 0
            time.sleep(0.04)
        self.process.send_signal(signal.SIGINT)

    def expect(self, text, then=None):
        while text not in self.screen[self._seen :]:
            chunk = b""
            with contextlib.suppress(OSError):
                chunk = os.read(self.fd, 4096) if select.select([self.fd], [], [], 60)[0] else b""
            assert chunk, f"{text!r} never came:\n{self.screen}"
            self.screen += chunk.decode(errors="replace")
        self._seen = self.screen.index(text, self._seen) + len(text)
        if then is not None:
            os.write(self.fd, f"{then}\n".encode())


@pytest.mark.parametrize("command", ["run", "debug -b none"])
@pytest.mark.parametrize(
    ("name", "variable", "value"), [("order", "status", "'shipped'"), ("stock", "count", "3")]
)
def test_an_ordinary_breakpoint_outlasts_the_timeout(desk, command, name, variable, value):
    with Terminal(desk, f"{command} -a desk.py Go", STOP_IN=name, TIMEOUT=str(TIMEOUT)) as terminal:
        terminal.expect("(Pdb) ", then=f"p [{variable}]")
        terminal.expect(f"[{value}]")
        time.sleep(1.3 * TIMEOUT)
        terminal.expect("(Pdb) ", then="c")
        terminal.expect('{"status":"shipped"} 3 refunded')
        assert terminal.process.wait() == 0


def test_a_mistake_at_the_prompt_is_explained_and_ctrl_c_cancels(desk):
    with Terminal(desk, "debug -a desk.py Go") as terminal:
        terminal.expect("(handspan) ", then="pdb")
        terminal.expect("works before a call")
        terminal.expect("(handspan) ", then="")
        terminal.expect("→ order")
        terminal.expect("(handspan) ", then="help")
        terminal.expect("Cancel the run.")
        terminal.expect("(handspan) ")
        terminal.interrupt()
        terminal.expect("Cancelled.")
        assert (terminal.process.wait(), desk.ran()) == (130, [])


@pytest.mark.parametrize("name", ["order", "stock"])
def test_ctrl_c_in_pdb_stays_in_pdb(desk, name):
    with Terminal(desk, "debug -b none -a desk.py Go", STOP_IN=name) as terminal:
        terminal.expect("(Pdb) ")
        terminal.interrupt()
        terminal.expect("stopped in pdb", then="c")
        terminal.expect("refunded")
        assert terminal.process.wait() == 0
