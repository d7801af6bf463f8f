"""Reading one field of all samples into a column of one dtype."""
