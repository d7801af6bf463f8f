"""A whole batch, read back: what `unbatch` and `split` work on."""
