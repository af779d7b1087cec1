"""The operator: turns InferencePools into worker pods."""
