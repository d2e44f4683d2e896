"""Calling and cloning any Sonnet or Keras network, also in a TF1 session."""
