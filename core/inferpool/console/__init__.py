"""What `inferpool status` and `inferpool explain` do: ask a router, and draw its answer."""
