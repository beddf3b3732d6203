"""The station's HTTP API, and the inspector's screen on top of it."""
