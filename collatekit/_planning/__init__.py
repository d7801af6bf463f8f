"""Which samples go together, from their lengths alone: bins, the sampler, streams and their states."""
