"""An agent's policy as a SavedModel."""
