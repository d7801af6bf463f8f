"""Flattening: all documents in a single row."""
