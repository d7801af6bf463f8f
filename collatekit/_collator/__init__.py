"""Layer 3: the collator, which walks samples and batches and gives each field to its rule."""
