"""The pod template of a pool's workers."""
