"""The columns that `--columns` chooses, in a form or in a batch of rows."""

import re
from collections.abc import Sequence

import awkward as ak

from awkzarr._core.layout import columns, forms, plan
from awkzarr._core.layout.base import Path

_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")


def chosen_paths(form: ak.forms.Form, patterns: Sequence[str], where: str) -> list[Path]:
    """The columns that patterns name in a form."""
    return chosen_among([form], patterns, where)


def chosen_among(among: Sequence[ak.forms.Form], patterns: Sequence[str], where: str) -> list[Path]:
    """The columns that patterns name in any of some forms. `where` is what an error calls the data.

    "run,met" means the columns "run" and "met", unless one column has that whole name.
    """
    nodes = [forms.from_form(form) for form in among]
    single: list[str] = []
    for pattern in patterns:
        try:
            columns.resolve(nodes, pattern, where)
            single.append(pattern)
        except KeyError:
            if "," not in pattern:
                raise
            single += map(str.strip, _COMMA_OUTSIDE_BRACES.split(pattern))
    return columns.resolve(nodes, single, where)


def narrowed_form(form: ak.forms.Form, paths: list[Path]) -> ak.forms.Form:
    """A form with only the given columns."""
    return forms.to_form(columns.keep(forms.from_form(form), paths))


def narrowed(batch: ak.Array, paths: list[Path]) -> ak.Array:
    """A batch with only the given columns, just as reading them from a dataset would give it."""
    tree = forms.split(batch.layout)
    return ak.Array(plan.build(plan.run(plan.load(columns.keep(tree.node, paths), tree))))
