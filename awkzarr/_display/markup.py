"""Laying out users' text safely: escaped HTML with its style sheets, and tables for a terminal."""

import html
import re
import shutil
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from itertools import accumulate

from awkzarr._core.errors import printable, text_width

#: The CSS classes of every outermost element. The last two keep MathJax from typesetting `$...$`.
CLASSES = "akz mathjax_ignore tex2jax_ignore"
#: A name of up to this many characters never wraps.
SHORT_NAME = 16
# A name wraps after a separator or before a capitalised word: "Jet_|raw|Factor", not "Ge|V".
_BETWEEN_WORDS = re.compile(r"(?<=[_./])(?=[^_./])|(?<=[a-z0-9])(?=[A-Z][A-Za-z]{2})")

GAP = "  "


def escaped(text: str, most: int = 500) -> str:
    """Return a user's text as HTML for an element or a quoted attribute, cut to length `most`."""
    text = text if len(text) <= most else text[: most - 1] + "…"
    return html.escape(printable(text))


def name(text: str) -> str:
    """Return a field's name as HTML. A long name may wrap between its words."""
    if len(text) <= SHORT_NAME:
        return escaped(text)
    return "<wbr>".join(map(html.escape, _BETWEEN_WORDS.split(printable(text[:500]))))


def name_cell(tag: str, text: str) -> str:
    """Return an element with a field's name. A long name may be cut, so it gets a tooltip too."""
    title = f' title="{escaped(text)}"' if len(text) > SHORT_NAME else ""
    return f'<{tag} class="akz-name"{title}>{name(text)}</{tag}>'


@cache
def static(file: str) -> str:
    return (files(__package__) / "static" / file).read_text("utf-8")


@cache
def style(*names: str) -> str:
    """Return style sheets as one element, minified since every notebook output saves a copy."""
    css = re.sub(r"/\*.*?\*/", "", "".join(map(static, names)), flags=re.DOTALL)
    return "<style>" + re.sub(r"\s*([{};,])\s*", r"\1", css) + "</style>"


def heading(kind: str, title: str, facts: Sequence[str]) -> str:
    listed = "".join(f"<span>{escaped(fact)}</span> " for fact in facts)
    return (
        f'<div class="akz-heading"><span class="akz-kind">{kind}</span> '
        f'<b>{escaped(title)}</b> <span class="akz-facts">{listed}</span></div>'
    )


def note(text: str | None, *, failed: bool = False) -> str:
    kind = "akz-note akz-failed" if failed else "akz-note"
    return f'<div class="{kind}">{escaped(text, 2000)}</div>' if text else ""


def cells(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escaped(text)}</{tag}>" for text in texts)


def table_rows(rows: Sequence[str]) -> str:
    return "".join(f"<tr>{row}</tr>" for row in rows)


def html_table(
    header: str,
    rows: Sequence[str],
    top: str = "",
    bottom: str = "",
    sheets: Sequence[str] = (),
) -> str:
    """Return a scrolling table from HTML. `sheets=["x"]` adds x.css and the class akz-x."""
    kinds = " ".join([CLASSES, *(f"akz-{one}" for one in sheets)])
    css = style("base.css", "table.css", *(f"{one}.css" for one in sheets))
    return (
        f'<div class="{kinds}">{css}{top}<div class="akz-scroll"><table>'
        f"<thead><tr>{header}</tr></thead><tbody>{table_rows(rows)}</tbody>"
        f"</table></div>{bottom}</div>"
    )


def terminal_width() -> int:
    return max(shutil.get_terminal_size((110, 24)).columns, 40)


def cut(text: str, most: int) -> str:
    """Return a user's text, made safe to print and cut to a width of `most` terminal columns."""
    text = printable(text[: 4 * most + 1])
    if text_width(text) <= most:
        return text
    text = text[: most - 1]
    kept = sum(used < most for used in accumulate(map(text_width, text)))
    return text[:kept] + "…"


def text_table(
    rows: Sequence[Sequence[str]],
    *,
    right: Collection[int] = (),
    most: int | None = None,
    flexible: Sequence[int] = (),
    narrowest: int = 10,
) -> list[str]:
    """Return the aligned lines of a table whose first row is its header. Empty columns are dropped.

    Columns in `right` align right. To fit the width `most`, the widest `flexible` columns are cut.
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
