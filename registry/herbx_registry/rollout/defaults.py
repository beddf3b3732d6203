"""What a rollout does unless its operator says otherwise, and how far they may go.

`herbx --help` reads this, so it imports nothing.
"""

WAVE_PERCENTS = (5, 25, 100)
WAVES_AS_TYPED = tuple(f"{percent}%" for percent in WAVE_PERCENTS)

MIN_TRAYS = 10
"""That a wave must judge before it advances."""
MIN_LOTS = 3
"""That those trays must come from."""
FEWEST_LOTS, MOST_LOTS = 2, 20
"""The range of `MIN_LOTS`: one odd lot proves nothing, and a station reports only its latest."""
MAX_REVERSED_PERCENT = 25
"""Of a lot's verdicts."""
