"""Plumbing that two or more packages need. It knows nothing of herbs."""
