"""The rules. Each turns one field into its batch, and reads that batch back."""

from .base import Cut, Job, Rule
from .concat import Concat
from .pad import Pad
from .plain import Call, Drop, Keep
from .stack import Stack

__all__ = ["Call", "Concat", "Cut", "Drop", "Job", "Keep", "Pad", "Rule", "Stack"]
