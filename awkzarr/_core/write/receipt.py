"""What stands for a part between its writing and its commit."""

from dataclasses import dataclass, field

from awkzarr._core.format.manifest import PartEntry
from awkzarr._core.write.batch import Header
from awkzarr._core.write.options import WriteOptions


@dataclass(frozen=True)
class Part:
    """A receipt from `write_part`, for `commit`. It is small and can be pickled."""

    name: str
    rows: int
    _entry: PartEntry = field(repr=False)
    _header: Header = field(repr=False, compare=False)
    #: The rows came in a frame whose unnamed index counts up from this. The part lacks that index.
    _first_label: int | None = field(default=None, repr=False, compare=False)
    #: What it was written with, for the dataset to remember.
    _options: WriteOptions = field(default_factory=WriteOptions, repr=False, compare=False)
    #: Its writer has synced it.
    _is_synced: bool = field(default=False, repr=False, compare=False)


def receipt(
    entry: PartEntry,
    header: Header,
    first_label: int | None = None,
    options: WriteOptions | None = None,
) -> Part:
    header, options = header._replace(is_record=False), options or WriteOptions()
    return Part(entry.name, entry.rows, entry, header, first_label, options.over(None))
