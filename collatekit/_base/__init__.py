"""What all layers use: errors, checks of options, immutable values, dtypes and offsets."""
