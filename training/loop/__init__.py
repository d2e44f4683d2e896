"""The iterations between two lines of metrics: compiling, learning and pacing."""
