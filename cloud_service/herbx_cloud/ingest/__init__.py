"""Stations' packets into the store, from the broker or from a USB stick."""
