"""What stands for a part between its writing and its commit."""

from dataclasses import dataclass, field

from awkzarr._format.manifest import PartEntry
from awkzarr._write.batch import Header


@dataclass(frozen=True)
class Part:
    """A receipt from `write_part`, for `commit`. It is small and can be pickled."""

    name: str
    rows: int
    _entry: PartEntry = field(repr=False)
    _header: Header = field(repr=False, compare=False)
    #: The rows came in a frame whose unnamed index counts up from this. The part lacks that index.
    _first_label: int | None = field(default=None, repr=False, compare=False)


def receipt(entry: PartEntry, header: Header, first_label: int | None = None) -> Part:
    return Part(entry.name, entry.rows, entry, header._replace(is_record=False), first_label)
