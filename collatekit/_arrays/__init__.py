"""Layer 2, first half: reading a field's values as arrays, and stacking, padding and joining them."""
