"""Which samples go together, from their sizes alone: bins, budgets, the sampler and saved states."""
