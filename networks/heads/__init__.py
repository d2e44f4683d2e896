"""From features to action distributions and values."""
