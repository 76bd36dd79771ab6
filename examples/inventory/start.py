"""Start the inventory service, and run a handspan command on agent.yaml beside it. The default is `chat`."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from service import listen

if __name__ == "__main__":
    words = sys.argv[1:]
    if not words or words[0].startswith("-"):
        words.insert(0, "chat")
    with listen() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        signal.signal(
            signal.SIGINT, lambda *_: None
        )  # the command gets Ctrl-C too, and decides what it means
        done = subprocess.run(
            [sys.executable, "-m", "handspan", *words, "-a", Path(__file__).with_name("agent.yaml")],
            env=os.environ | {"INVENTORY_URL": f"http://127.0.0.1:{server.server_port}"},
        )
    sys.exit(done.returncode)
