"""What `awkzarr.history` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from awkzarr._core.errors import printable, quoted
from awkzarr._display import markup

_HEADER = ("version", "time (UTC)", "action", "rows")
# A table has these columns only if some version has something to put in them.
_OPTIONAL = ("added", "changed", "deleted", "fields", "data", "tags", "message")
_NUMBERS = ("version", "rows", "added", "changed", "deleted")
_MOST_FIELDS, _LONGEST_TEXT = 4, 200
_MOST_HTML_ROWS = 200


@dataclass(frozen=True)
class Version:
    """A dataset as one commit left it.

    Attributes
    ----------
    version
        The commit's number, which `awkzarr.open` and `awkzarr.restore` take.
    time
        When it was committed, by its writer's clock. For a commit that stores no time, this is
        when its last part was begun, or None if that is not known either.
    action
        Such as `"append"`, `"delete"` or `"compact"`.
    rows
        How many rows the dataset then had.
    tags
        The tags that name this version now.
    readable
        False once `vacuum` or `mode="w"` has removed this version's data.
    added, changed, deleted
        How many rows the commit added, updated and deleted. An assignment to a grid counts its
        cells as changed. They are None for a restore, a repair and a purge.
    fields
        The columns that the commit updated, added, dropped, renamed or indexed, by their names
        before it.
    message
        The `message=` of the change, or None.
    """

    version: int
    time: datetime | None
    action: str
    rows: int
    tags: tuple[str, ...]
    readable: bool
    added: int | None = None
    changed: int | None = None
    deleted: int | None = None
    fields: tuple[str, ...] = ()
    message: str | None = None


def _cells(one: Version) -> list[str]:
    time = f"{one.time:%Y-%m-%d %H:%M:%S}" if one.time else ""
    counts = (f"{count:,}" if count else "" for count in (one.added, one.changed, one.deleted))
    data, tags = "" if one.readable else "gone", ", ".join(map(quoted, one.tags))
    more = len(one.fields) - _MOST_FIELDS
    fields = ", ".join(one.fields[:_MOST_FIELDS]) + (f" and {more:,} more" if more > 0 else "")
    fields, message = (_one_line(text) for text in (fields, one.message or ""))
    return [
        str(one.version),
        time,
        one.action,
        f"{one.rows:,}",
        *counts,
        fields,
        data,
        tags,
        message,
    ]


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")


def _table(versions: Sequence[Version]) -> list[list[str]]:
    """Return the header and a row for each version, without the optional columns that are blank."""
    columns = zip((*_HEADER, *_OPTIONAL), *map(_cells, versions), strict=True)
    kept = [column for column in columns if column[0] in _HEADER or any(column[1:])]
    return list(map(list, zip(*kept, strict=True)))


class History(tuple[Version, ...]):
    """A `Version` for each commit, oldest first. The history shows as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        table = _table(self)
        right = [i for i, name in enumerate(table[0]) if name in _NUMBERS]
        return "\n".join(markup.text_table(table, right=right))

    def _repr_html_(self) -> str:
        header, *rows = _table(self[-_MOST_HTML_ROWS:])
        body, more = [markup.cells("td", row) for row in rows], len(self) - len(rows)
        note = markup.note(f"… and {more:,} earlier ones, which print() shows." if more else None)
        return markup.html_table(markup.cells("th", header), body, bottom=note)
