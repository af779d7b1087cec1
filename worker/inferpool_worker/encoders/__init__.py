"""Models that read a whole input in one pass."""
