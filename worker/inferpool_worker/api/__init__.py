"""HTTP. Each protocol translates to one request type and from one stream of deltas."""
