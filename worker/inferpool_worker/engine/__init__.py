"""Batching: what runs in each step of the model, and where its state is kept."""
