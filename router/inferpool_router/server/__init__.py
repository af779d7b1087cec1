"""The HTTP side that callers see."""
