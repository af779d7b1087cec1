"""API keys and tenants: the stored format, the check at the door, and where keys are kept."""
