"""The batches that models train on."""
