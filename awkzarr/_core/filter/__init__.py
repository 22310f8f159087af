"""Filter expressions, which docs/selecting.md specifies. Nothing here does I/O.

`parsing` turns the text into Python's syntax tree, and `checking` turns that into typed `terms` for
a form. `evaluation` computes terms for rows in memory, and `skipping` bounds them by statistics.
`operations` and `comparing` choose how each term computes, with `integers`, `decimals`, `times` and
`ranks` for the values that NumPy would wrap, round or misorder. `results` makes rows of a term.
"""

from awkzarr._core.filter.checking import Expr
from awkzarr._core.filter.expressions import Condition, Expression

__all__ = ["Condition", "Expr", "Expression"]
