"""A collator's `map`: samples in, and each one's outputs back in the same order."""
