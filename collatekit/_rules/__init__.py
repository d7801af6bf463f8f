"""The rules. Each turns one field into its arrays, and reads those back as a view."""

from .called import Custom
from .concat import Concat
from .pad import Pad
from .plain import Drop, Keep
from .protocol import Rule, rule_for
from .stack import Stack

__all__ = ["Concat", "Custom", "Drop", "Keep", "Pad", "Rule", "Stack", "rule_for"]
