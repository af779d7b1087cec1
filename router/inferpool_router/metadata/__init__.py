"""What a request needs, read from its route, headers and body."""
