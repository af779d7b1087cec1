"""One builder for each kind of object that a pool owns."""
