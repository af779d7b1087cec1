"""The router: sends each request to a worker that can serve it."""
