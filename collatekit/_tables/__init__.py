"""Tables, read so that a column stays whole. No table library is imported: each is reached through its objects."""
