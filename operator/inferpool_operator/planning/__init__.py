"""From what is observed to what should be. Nothing here does any I/O."""
