"""Looking at only some of many items, so that drafting stays quick."""

import math
from collections.abc import Sized


def evenly(items: Sized, most: int) -> slice:
    """The slice that takes at most `most` of the items, at even steps from the first."""
    return slice(None, None, math.ceil(len(items) / most) or 1)
