"""From what a request needs to the worker that gets it: filter, pool, worker, queue."""
