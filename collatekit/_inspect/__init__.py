"""Tools for looking at samples and batches."""
