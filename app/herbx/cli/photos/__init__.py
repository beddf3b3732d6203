"""The commands that work on photo files, with no agent and no cloud."""
