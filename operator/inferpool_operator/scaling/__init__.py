"""Measuring load, and the number of workers that follows from it."""
