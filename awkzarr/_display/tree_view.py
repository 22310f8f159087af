"""A dataset's `repr`: its columns as a tree, in text and in HTML that folds without a script.

In a wide record, fields with the same prefix are folded into one "family", such as `Muon_*`.
"""

import html
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from awkzarr._core.errors import printable
from awkzarr._core.layout.node import Path
from awkzarr._display import markup, wording
from awkzarr._display.markup import escaped
from awkzarr._display.summaries import (
    ColumnSummary,
    LengthSummary,
    Overview,
    is_plain_record,
    walk_columns,
)

_WIDE = 40
_SMALLEST_FAMILY = 3
_PREFIX = re.compile(r"[^_./]+[_./]")

_MOST_TEXT_LINES = 60
_FEWEST_SIBLINGS = 6
_MOST_TEXT_ATTRS = 10
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 8
_HEADER = ("field", "type", "list lengths", "values", "missing", "stored")
# A terminal narrower than this has no room for histograms.
_ROOMY = 100

_MOST_HTML_LINES = 1_500
# Branches start unfolded for as long as the HTML tree stays within this many lines.
_OPEN_LINES = 30
_MOST_HTML_ATTRS = 100
_PLAIN_LINES = 30
_BAR_HEIGHT = 16
_FEWEST_BARS = 8
# A cell with more characters than this wraps, and does not widen its column.
_LONGEST_CELL = 36


@dataclass(frozen=True)
class Branch:
    label: str
    column: ColumnSummary
    children: Sequence["Branch"] = ()
    #: Whether the branch stands for several fields, such as `Muon_*`, and is no column itself.
    is_family: bool = False


def _total(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _family(prefix: str, members: Sequence[Branch]) -> Branch:
    columns = [member.column for member in members]
    lists = columns[0].lists
    column = ColumnSummary(
        name=f"{columns[0].name.removesuffix(members[0].label)}{prefix}*",
        path=columns[0].path[:-1],
        type=wording.counted(len(members), "field"),
        lists=lists if all(one.lists == lists and not one.missing for one in columns) else (),
        stored_bytes=_total([one.stored_bytes for one in columns]),
        memory_bytes=_total([one.memory_bytes for one in columns]),
    )
    return Branch(f"{prefix}*", column, members, is_family=True)


def _prefix(branch: Branch, named: Collection[Path]) -> str:
    found = _PREFIX.match(branch.label)
    return found[0] if found and branch.column.path not in named else ""


def _folded(branches: list[Branch], named: Collection[Path]) -> list[Branch]:
    prefixes = [_prefix(one, named) for one in branches]
    families: dict[str, list[Branch]] = {}
    for prefix, branch in zip(prefixes, branches, strict=True):
        families.setdefault(prefix, []).append(branch)
    folded = []
    for prefix, branch in zip(prefixes, branches, strict=True):
        family = families[prefix]
        if not prefix or not _SMALLEST_FAMILY <= len(family) < len(branches):
            folded.append(branch)
        elif branch is family[0]:
            folded.append(_family(prefix, family))
    return folded


def branches_below(column: ColumnSummary, named: Collection[Path] = ()) -> list[Branch]:
    """Return a branch for each field or member of a column. Fields in `named` join no family."""
    if not (column.fields or column.members):
        return []
    fields = [
        Branch(one.path[-1] or '""', one, branches_below(one, named)) for one in column.fields
    ]
    members = [
        Branch(f"<{i}>", one, branches_below(one, named)) for i, one in enumerate(column.members)
    ]
    return (_folded(fields, named) if len(fields) > _WIDE else fields) + members


def root_label(overview: Overview) -> str:
    return ".".join(overview.view.prefix) or "(rows)"


def _top_branches(overview: Overview) -> list[Branch]:
    root, view = overview.root, overview.view
    children = branches_below(root, {path[len(view.prefix) :] for path in view.kept or ()})
    return children if is_plain_record(root) else [Branch(root_label(overview), root, children)]


def _line_count(branches: Sequence[Branch]) -> int:
    """Return how many lines some branches take if all but the families are unfolded."""
    return sum(1 + (0 if one.is_family else _line_count(one.children)) for one in branches)


def _length_bins(lists: LengthSummary) -> Sequence[int]:
    return lists.histogram if lists.min != lists.max else ()


def _text_bars(histogram: Sequence[float]) -> str:
    step = -(-len(histogram) // _MOST_BARS) or 1
    counts = [sum(histogram[i : i + step]) for i in range(0, len(histogram), step)]
    bars = (_BARS[round(count / max(counts) * 7)] if count else " " for count in counts)
    return "".join(bars).ljust(_MOST_BARS)


def _text_cells(column: ColumnSummary, *, roomy: bool) -> list[str]:
    lists, values = wording.varying_lists(column), wording.values(column)
    lengths = wording.lengths(lists, brief=not roomy)
    if lists and roomy:
        lengths = f"{_text_bars(_length_bins(lists[0]))} {lengths}"
    return [
        wording.with_units(column.type, column),
        lengths,
        f"{_text_bars(column.bin_shares)} {values}" if roomy and column.bin_shares else values,
        wording.missing(column),
        wording.size(column.stored_bytes),
    ]


def _text_lines(
    some: Sequence[Branch], room: int, indent: str | None = None
) -> Iterator[tuple[str, ColumnSummary | None]]:
    """Yield a label and a column per line, for about `room` lines. Siblings get room first."""
    shown = some if len(some) <= room + 1 else some[:room]
    needs = [0 if one.is_family else _line_count(one.children) for one in shown]
    spare, each = room - len(shown), max(needs, default=0)
    while each > _FEWEST_SIBLINGS and sum(min(need, each) for need in needs) > spare:
        each = min(each - 1, spare)
    for i, (branch, need) in enumerate(zip(shown, needs, strict=True)):
        last = i == len(some) - 1
        stem = "" if indent is None else indent + ("└ " if last else "├ ")
        allowed = min(need, max(each, _FEWEST_SIBLINGS), spare)
        hidden = " …" if need and allowed <= 0 else ""
        yield stem + branch.label + hidden, branch.column
        if allowed > 0:
            spare -= allowed
            deeper = "" if indent is None else indent + ("  " if last else "│ ")
            yield from _text_lines(branch.children, allowed, deeper)
    if rest := some[len(shown) :]:
        count = sum(len(one.children) if one.is_family else 1 for one in rest)
        yield f"{'' if indent is None else indent + '└ '}… {count:,} more", None


def heading(overview: Overview, kind: str) -> list[str]:
    lines = [f"<awkzarr.{kind} {wording.title(overview)}>", ", ".join(wording.facts(overview))]
    return [printable(line) for line in (*lines, overview.note) if line]


def as_text(overview: Overview, most_lines: int = _MOST_TEXT_LINES, *, whole: bool = False) -> str:
    """Return the overview for a terminal. `whole` lifts the limit of `most_lines`."""
    most, rows, top = markup.terminal_width(), [list(_HEADER)], _top_branches(overview)
    for start, column in _text_lines(top, _line_count(top) if whole else most_lines):
        rows.append([start, *(_text_cells(column, roomy=most >= _ROOMY) if column else [""] * 5)])
    lines = [*heading(overview, "Dataset"), ""]
    lines += markup.text_table(rows, right=(4, 5), most=most, flexible=(0, 1, 2, 3))
    if len(rows) == 2 and (kind := printable(rows[1][1])) not in lines[-1]:
        # The type of a lone column is the main thing to know, and the table has cut it short.
        lines += ["", markup.cut(f"type: {kind}", most)]
    if attrs := list(overview.view.source.attrs().items()):
        lines += ["", "attrs"]
        for key, value in attrs[:_MOST_TEXT_ATTRS]:
            lines.append(markup.cut(f"  {key}: {wording.attribute(value)}", most))
        if len(attrs) > _MOST_TEXT_ATTRS:
            lines.append(f"  … {len(attrs) - _MOST_TEXT_ATTRS:,} more")
    return "\n".join(lines)


def _svg_bars(counts: Sequence[float]) -> str:
    tallest = max(counts, default=0)
    # The rarest value still gets a visible bar.
    heights = (count and max(1, round(count / tallest * _BAR_HEIGHT)) for count in counts)
    bars = "".join(f"M{i} {_BAR_HEIGHT}v-{h}h.85v{h}z" for i, h in enumerate(heights) if h)
    box = f"0 0 {max(len(counts), _FEWEST_BARS)} {_BAR_HEIGHT}"
    return f'<svg viewBox="{box}" preserveAspectRatio="none"><path d="{bars}"/></svg>'


def _values_cell(column: ColumnSummary) -> str:
    if not column.bin_shares:
        return _cell("values", wording.values(column))
    edges = wording.span(column.bin_edges[0], column.bin_edges[-1])
    return (
        f'<span class="akz-values" title="A sample of the values, in bins from {edges}">'
        f"{_svg_bars(column.bin_shares)}{escaped(wording.values(column))}</span>"
    )


# Cached, since the fields of a family such as `Muon_*` usually all have the same lengths.
@lru_cache(maxsize=16)
def _lengths_cell(lists: LengthSummary) -> str:
    bars = _svg_bars(_length_bins(lists))
    return (
        f'<span title="{wording.counted(lists.count, "list")}, '
        f'{escaped(wording.share(lists.empty, lists.count))} empty">'
        f"{bars}{wording.lengths([lists])}</span>"
    )


def _cell(kind: str, text: str, after: str = "") -> str:
    return f'<span class="akz-{kind}">{escaped(text)}{after}</span>'


def _flexible_track(texts: Iterable[str], margin: int = 0, least: int = 8) -> str | None:
    longest = min(max(map(len, texts)), _LONGEST_CELL)
    return f"minmax({least}em,{longest + margin}fr)" if longest else None


def _tracks(root: ColumnSummary) -> dict[str, str]:
    """Return the CSS grid track of each non-empty column of the HTML tree, by its heading."""
    columns = list(walk_columns(root))
    bars = 8 * any(one.bin_shares for one in columns)
    tracks = {
        "field": _flexible_track(
            (one.path[-1] if one.path else "(rows)" for one in columns), 6, 13
        ),
        "type": _flexible_track(f"{one.type} {one.units or ''}" for one in columns),
        "list lengths": "minmax(16.5em,24fr)" if any(map(wording.varying_lists, columns)) else None,
        "values": _flexible_track(map(wording.values, columns), bars),
        "missing": "4.5em" if any(one.missing for one in columns) else None,
        "stored": None if root.stored_bytes is None else "8em",
    }
    return {name: track for name, track in tracks.items() if track}


class _HtmlTree:
    def __init__(self, overview: Overview) -> None:
        self.headings = _tracks(overview.root)
        self.top = _top_branches(overview)
        self._largest = max(one.column.stored_bytes or 0 for one in self.top) or 1
        self._room, self._open_room = _MOST_HTML_LINES, _OPEN_LINES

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
            lengths = "".join(map(_lengths_cell, wording.varying_lists(column)))
            cells.append(f'<span class="akz-lists">{lengths}</span>')
        if "values" in self.headings:
            cells.append(_values_cell(column))
        if "missing" in self.headings:
            cells.append(_cell("number", wording.missing(column)))
        if "stored" in self.headings:
            cells.append(self._stored(column))
        # Skip ROOT's default description, which is the field's name or "name/type".
        if column.doc and column.doc.partition("/")[0] != branch.label:
            cells.append(_cell("doc", " ".join(column.doc.split())))
        return "".join(cells)

    def lines(self, some: Sequence[Branch], depth: int = 0) -> str:
        # Reserve lines for all siblings first, so that a large branch cannot hide the later ones.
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
        for key, value in attrs[:_MOST_HTML_ATTRS]
    )
    more = markup.note(
        f"… {len(attrs) - _MOST_HTML_ATTRS:,} more" if attrs[_MOST_HTML_ATTRS:] else None
    )
    return (
        f'<details class="akz-attrs"{" open" * (len(attrs) <= 6)}>'
        f"<summary>attrs ({len(attrs):,})</summary><dl>{listed}</dl>{more}</details>"
    )


def as_html(overview: Overview) -> str:
    tree = _HtmlTree(overview)
    header = "".join(
        f'<span class="akz-{"number" if name == "missing" else name.split()[0]}">{name}</span>'
        for name in tree.headings
    )
    tracks = " ".join(tree.headings.values())
    # The plain text shows where style sheets are stripped: on GitHub, or in an untrusted notebook.
    plain = html.escape(as_text(overview, _PLAIN_LINES))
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
        + f'<div class="akz-scroll"><div class="akz-tree" style="{widths}">'
        f'<div class="akz-line akz-header">{header}</div>{tree.lines(tree.top)}</div></div>'
        f"{_attrs(overview)}</div></div>"
    )
