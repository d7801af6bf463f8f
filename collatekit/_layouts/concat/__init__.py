"""Joining: samples one after another along an axis."""
