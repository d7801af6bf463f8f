"""Packing: several samples in each row of one length."""
