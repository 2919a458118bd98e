"""A rule for each operator that is imported whole. PyTorch decomposes the others into these.

A rule takes a Call, and then every argument of the operator's schema in order.
"""

from quadrel.torch._rules import (  # noqa: F401
    antialiasing,
    attention,
    backward,
    complex_numbers,
    indexing,
    losses,
    pointwise,
    products,
    reductions,
    sources,
    special,
    views,
    windows,
)
from quadrel.torch._rules.table import Call, has_rule, rule_for

__all__ = ["Call", "has_rule", "rule_for"]
