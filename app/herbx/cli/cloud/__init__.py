"""The commands that are run where the cloud's home is."""
