"""The collator, which walks samples and batches and gives each field to its rule."""

from . import nested  # noqa: F401  It registers a rule.
