"""The way of a batch from a DataLoader's worker to the main process."""
