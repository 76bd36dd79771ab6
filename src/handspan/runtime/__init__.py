"""Threads, time, locks and secrets: what every other package stands on."""
