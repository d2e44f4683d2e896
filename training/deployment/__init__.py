"""Exporting, converting and publishing saved policies."""
