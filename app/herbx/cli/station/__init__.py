"""The commands that are run on a station."""
