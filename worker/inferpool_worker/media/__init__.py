"""Images, video and audio as requests carry them. Pillow and PyAV load only where needed."""
