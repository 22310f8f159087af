"""Expressions for filters and new fields, as docs/selecting.md specifies. Nothing here does I/O.

`parsing` turns the text into Python's syntax tree. `checking` turns that into typed `terms` for a
form: it finds names in `columns` and in the table `functions`, and makes each term with
`operations`, `comparisons`, `rounding` or `choices`. Those rely on `integers` and `times` for the
values that NumPy would wrap or round.

`evaluation` computes a term for rows in memory, with `lists` to cut and choose lists, and `guards`
to tell which failures do not matter. `skipping` bounds a term by a part's statistics.
`keys` has the terms for keys of one or more columns, and `probes` tells which of those keys an
index should look up. `expressions` has the two classes that the rest of awkzarr calls.

A `piece` in this package is a node of the syntax tree, which an error marks in the text. A named
value is a constant that was passed to `awkzarr.expr` by keyword.
"""

from awkzarr._core.filter.checking import Expr
from awkzarr._core.filter.expressions import Condition, Expression

__all__ = ["Condition", "Expr", "Expression"]
