"""The rules. Each turns one field into its arrays, and reads those back as a view."""

from .called import Custom
from .concat import Concat
from .media import Media
from .pad import Pad
from .plain import Drop, Keep
from .protocol import Rule, rule_for
from .stack import Stack

__all__ = ["Concat", "Custom", "Drop", "Keep", "Media", "Pad", "Rule", "Stack", "rule_for"]
