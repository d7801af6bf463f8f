"""Writing a column as an array: stacked, padded, joined or packed."""
