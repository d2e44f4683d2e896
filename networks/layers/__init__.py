"""Dense layers, normalisation and initial weights."""
