"""Talking to the API server: requests, the cache, and what keeps the cache true."""
