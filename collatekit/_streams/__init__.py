"""Batches from any iterable, in bounded memory, with a position that can be saved."""
