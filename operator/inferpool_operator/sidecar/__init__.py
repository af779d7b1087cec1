"""The router as a sidecar in applications' pods."""
