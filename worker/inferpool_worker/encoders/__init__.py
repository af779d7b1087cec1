"""Models that read a whole text in one pass."""
