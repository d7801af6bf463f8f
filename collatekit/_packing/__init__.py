"""Layer 3: packed rows, and batches by token budget."""
