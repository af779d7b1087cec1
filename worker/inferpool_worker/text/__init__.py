"""From text and conversations to prompt tokens."""
