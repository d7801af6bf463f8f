"""The fields of a batch, read back so that they can be cut."""
