"""Run agents on Temporal workers. Temporal finds a live worker, and the journal says what is done."""

from handspan.runtime.extras import require

require("temporalio", "temporal")

from handspan.temporal.client import Client, RemoteRun, connect  # noqa: E402
from handspan.temporal.worker import make_worker  # noqa: E402

__all__ = ["Client", "RemoteRun", "connect", "make_worker"]
