"""Compiled plans and views, which skip the walk. Deleting this folder would change no result."""
