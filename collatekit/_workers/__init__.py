"""Sending a batch from a DataLoader's worker to the main process."""
