"""Noticing that a station no longer sees what it saw, or what its model learned from."""
