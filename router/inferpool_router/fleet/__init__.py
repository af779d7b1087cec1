"""The pools and workers that the router knows, and how each worker is doing."""
