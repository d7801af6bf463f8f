"""Stacking: samples of one shape along a new axis."""
