"""The iterations between two log entries: collecting, learning and pacing."""
