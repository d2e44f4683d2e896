"""Building and inspecting traced graphs."""
