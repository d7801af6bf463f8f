"""Images and audio that a model inserts at placeholder tokens."""
