"""`make bench`: every feature through each interface, at three sizes, in one table."""
