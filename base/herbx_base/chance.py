"""Whether chance alone can explain a count."""

import math
from functools import lru_cache


@lru_cache(maxsize=4096)
def chance_of_at_least(wrong: int, total: int, rate: float) -> float:
    """The chance of so many errors or more, at a true rate below 1."""
    if rate == 0:
        return 0.0
    ways = math.lgamma(total + 1)
    return sum(
        math.exp(
            ways
            - math.lgamma(count + 1)
            - math.lgamma(total - count + 1)
            + count * math.log(rate)
            + (total - count) * math.log1p(-rate)
        )
        for count in range(wrong, total + 1)
    )
