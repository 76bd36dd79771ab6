"""Plain data and protocols. Nothing here talks to the network or a store."""
