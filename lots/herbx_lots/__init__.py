"""From trays of verdicts to a lot's result and report, alike for stations, the cloud and files."""

NOT_STATED = "not stated"
"""What a record holds for a detail that nobody gave. A report shows it in its own language."""
