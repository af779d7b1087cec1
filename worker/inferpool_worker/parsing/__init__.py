"""From generated tokens to content, reasoning and tool calls."""
