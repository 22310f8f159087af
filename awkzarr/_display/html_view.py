"""A dataset as a folding tree, in HTML that needs no script."""

import html
from collections.abc import Iterable, Sequence
from functools import lru_cache

from awkzarr._display import branches, markup, text_view, wording
from awkzarr._display.branches import Branch
from awkzarr._display.columns import ColumnSummary, LengthSummary, descend, is_plain_record
from awkzarr._display.markup import escaped
from awkzarr._display.overview import Overview

_MOST_LINES = 1_500
# Branches start unfolded for as long as the view stays within so many lines.
_OPEN_LINES = 30
_MOST_ATTRS = 100
_PLAIN_LINES = 30
_BAR_HEIGHT = 16
_FEWEST_BARS = 8
# A longer text wraps, and takes no more of the width.
_LONGEST_CELL = 36


def _histogram(counts: Sequence[float]) -> str:
    tallest = max(counts, default=0)
    # The rarest value still gets a visible bar.
    heights = (count and max(1, round(count / tallest * _BAR_HEIGHT)) for count in counts)
    bars = "".join(f"M{i} {_BAR_HEIGHT}v-{h}h.85v{h}z" for i, h in enumerate(heights) if h)
    box = f"0 0 {max(len(counts), _FEWEST_BARS)} {_BAR_HEIGHT}"
    return f'<svg viewBox="{box}" preserveAspectRatio="none"><path d="{bars}"/></svg>'


def _values(column: ColumnSummary) -> str:
    if not column.bin_shares:
        return _cell("values", wording.values(column))
    edges = wording.span(column.bin_edges[0], column.bin_edges[-1])
    return (
        f'<span class="akz-values" title="A sample of the values, in bins from {edges}">'
        f"{_histogram(column.bin_shares)}{escaped(wording.values(column))}</span>"
    )


# The fields of one collection, such as `Muon_*`, all have the same lengths.
@lru_cache(maxsize=16)
def _lengths(lists: LengthSummary) -> str:
    bars = _histogram(lists.histogram if lists.min != lists.max else ())
    return (
        f'<span title="{wording.counted(lists.count, "list")}, '
        f'{escaped(wording.share(lists.empty, lists.count))} empty">'
        f"{bars}{wording.lengths(lists)}</span>"
    )


def _cell(kind: str, text: str, after: str = "") -> str:
    return f'<span class="akz-{kind}">{escaped(text)}{after}</span>'


def _flexible(texts: Iterable[str], margin: int = 0, least: int = 8) -> str | None:
    longest = min(max(map(len, texts)), _LONGEST_CELL)
    return f"minmax({least}em,{longest + margin}fr)" if longest else None


def _tracks(root: ColumnSummary) -> dict[str, str]:
    """The heading and the grid track of each column of the view that has anything in it."""
    columns = list(descend(root))
    bars = 8 * any(one.bin_shares for one in columns)
    tracks = {
        "field": _flexible((one.path[-1] if one.path else "(rows)" for one in columns), 6, 13),
        "type": _flexible(f"{one.type} {one.units or ''}" for one in columns),
        "list lengths": "minmax(16.5em,24fr)" if any(map(wording.varying, columns)) else None,
        "values": _flexible(map(wording.values, columns), bars),
        "missing": "4.5em" if any(one.missing for one in columns) else None,
        "stored": None if root.stored_bytes is None else "8em",
    }
    return {name: track for name, track in tracks.items() if track}


class _Tree:
    def __init__(self, overview: Overview) -> None:
        self.headings = _tracks(overview.root)
        self.top = branches.top(overview)
        self._largest = max(one.column.stored_bytes or 0 for one in self.top) or 1
        self._room, self._open_room = _MOST_LINES, _OPEN_LINES

    def _stored(self, column: ColumnSummary) -> str:
        percent = round(100 * (column.stored_bytes or 0) / self._largest)
        return (
            f'<span class="akz-size" title="{wording.size(column.memory_bytes)} in memory">'
            f'{wording.size(column.stored_bytes)}<i style="--share:{percent}%"></i></span>'
        )

    def _cells(self, branch: Branch) -> str:
        column = branch.column
        units = f" <u>{escaped(column.units, 40)}</u>" if column.units else ""
        cells = [markup.name_cell("span", branch.label), _cell("type", column.type, units)]
        if "list lengths" in self.headings:
            lengths = "".join(map(_lengths, wording.varying(column)))
            cells.append(f'<span class="akz-lists">{lengths}</span>')
        if "values" in self.headings:
            cells.append(_values(column))
        if "missing" in self.headings:
            cells.append(_cell("number", wording.missing(column)))
        if "stored" in self.headings:
            cells.append(self._stored(column))
        # ROOT describes a branch that has no description by its name, or as "name/type".
        if column.doc and column.doc.partition("/")[0] != branch.label:
            cells.append(_cell("doc", " ".join(column.doc.split())))
        return "".join(cells)

    def lines(self, some: Sequence[Branch], depth: int = 0) -> str:
        # Siblings are paid for first, so that one large branch does not hide those after it.
        shown = some[: max(self._room, 0)]
        self._room -= len(shown)
        self._open_room -= 0 if depth else len(shown)
        lines = []
        for branch in shown:
            if not branch.children:
                lines.append(f'<div class="akz-line">{self._cells(branch)}</div>')
                continue
            unfolded = not branch.is_family and len(branch.children) <= self._open_room
            room = self._open_room
            self._open_room = room - len(branch.children) if unfolded else 0
            inside = self.lines(branch.children, depth + 1)
            self._open_room = self._open_room if unfolded else room
            lines.append(
                f'<details{" open" * unfolded}><summary class="akz-line">{self._cells(branch)}'
                f'</summary><div style="--depth:{depth + 1}">{inside}</div></details>'
            )
        if more := len(some) - len(shown):
            lines.append(markup.note(f"… {more:,} more. Select fields to see them."))
        return "".join(lines)


def _attrs(overview: Overview) -> str:
    if not (attrs := list(overview.view.source.attrs().items())):
        return ""
    listed = "".join(
        f"<dt>{escaped(key)}</dt><dd>{escaped(wording.attribute(value))}</dd>"
        for key, value in attrs[:_MOST_ATTRS]
    )
    more = markup.note(f"… {len(attrs) - _MOST_ATTRS:,} more" if attrs[_MOST_ATTRS:] else None)
    return (
        f'<details class="akz-attrs"{" open" * (len(attrs) <= 6)}>'
        f"<summary>attrs ({len(attrs):,})</summary><dl>{listed}</dl>{more}</details>"
    )


def render(overview: Overview) -> str:
    tree = _Tree(overview)
    header = "".join(
        f'<span class="akz-{"number" if name == "missing" else name.split()[0]}">{name}</span>'
        for name in tree.headings
    )
    tracks = " ".join(tree.headings.values())
    # Where style sheets are stripped, as on GitHub or in an untrusted notebook, the text shows.
    plain = html.escape(text_view.render(overview, _PLAIN_LINES))
    # In a narrow window, long names take more of the width.
    longest = max((len(one.label) for one in tree.top), default=0)
    widths = f"--tracks:{tracks};--names:{7 if longest > markup.SHORT_NAME else 5}fr"
    return (
        f"<div>{markup.style('base.css', 'tree.css')}"
        f'<pre class="akz-text" style="white-space:pre;overflow:auto">{plain}</pre>'
        f'<div class="{markup.CLASSES} akz-overview" style="display:none">'
        + markup.heading("awkzarr.Dataset", wording.title(overview), wording.facts(overview))
        + markup.note(overview.root.doc if is_plain_record(overview.root) else None)
        + markup.note(overview.note, failed=overview.failed)
        + markup.note(wording.advice(overview))
        + f'<div class="akz-scroll"><div class="akz-tree" style="{widths}">'
        f'<div class="akz-line akz-header">{header}</div>{tree.lines(tree.top)}</div></div>'
        f"{_attrs(overview)}</div></div>"
    )
