"""Padding: samples of different lengths in the rows of one block."""
