"""The way in: the walk that finds the samples' structure, and the plan for that structure."""
