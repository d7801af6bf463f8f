"""Layer 3: the batches that models train on."""
