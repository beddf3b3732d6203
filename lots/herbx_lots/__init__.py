"""From trays of verdicts to a lot's result and report, alike for stations, the cloud and files."""
