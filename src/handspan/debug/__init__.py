"""Step through a run, play a stored one again, and keep one as a test."""

from handspan.debug.recording import Recording
from handspan.debug.replaying import replay, replay_sync
from handspan.debug.report import Replay, ReplayedCall

__all__ = ["Recording", "Replay", "ReplayedCall", "replay", "replay_sync"]
