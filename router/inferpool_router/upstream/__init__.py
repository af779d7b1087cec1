"""A small HTTP/1.1 client on httptools. aiohttp's would triple the cost of a request."""
