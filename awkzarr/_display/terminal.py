"""Text that fits a terminal: widths, cuts and aligned tables."""

import shutil
from collections.abc import Collection, Sequence
from itertools import accumulate

from awkzarr._core.errors import printable, text_width

GAP = "  "


def columns() -> int:
    return max(shutil.get_terminal_size((110, 24)).columns, 40)


def cut(text: str, most: int) -> str:
    """A user's text, safe to print and no wider than `most`."""
    text = printable(text[: 4 * most + 1])
    if text_width(text) <= most:
        return text
    text = text[: most - 1]
    kept = sum(used < most for used in accumulate(map(text_width, text)))
    return text[:kept] + "…"


def table(
    rows: Sequence[Sequence[str]],
    *,
    right: Collection[int] = (),
    most: int | None = None,
    flexible: Sequence[int] = (),
    narrowest: int = 10,
) -> list[str]:
    """Aligned lines under a header. A column with nothing under its header is left out.

    To fit in `most`, the widest of the `flexible` columns are cut.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    kept = [i for i in range(len(cells[0])) if any(row[i] for row in cells[1:] or cells)]
    widths = {i: max(text_width(row[i]) for row in cells) for i in kept}
    excess = 0 if most is None else sum(widths.values()) + len(GAP) * (len(kept) - 1) - most
    for _ in range(excess):
        widest = max((i for i in flexible if i in widths), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= narrowest:
            break
        widths[widest] -= 1

    def padded(text: str, i: int) -> str:
        text = cut(text, widths[i])
        space = " " * (widths[i] - text_width(text))
        return space + text if i in right else text + space

    return [GAP.join(padded(row[i], i) for i in kept).rstrip() for row in cells]
