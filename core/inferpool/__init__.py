"""What the operator, the router and the worker share, and the command line."""
