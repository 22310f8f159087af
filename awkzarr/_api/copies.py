"""What a copy inherits from the dataset that its rows come from."""

from awkzarr._api.cell_array import CellArray
from awkzarr._api.dataset import Dataset
from awkzarr._core.format.legacy import settings_of
from awkzarr._core.format.settings import NO_SETTINGS, StoredSettings
from awkzarr._core.read.concatenation import Concatenation
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.options import WriteOptions


def settings_of_view(view: View) -> StoredSettings:
    """By the view's own names for its columns. Of several stores, the first counts."""
    if view.origin is not None:
        # Its columns have been rearranged, so only an encoding of all values still applies.
        return settings_of_view(view.origin).moved(lambda path: None if path else path)
    source = view.source
    while isinstance(source, Concatenation):
        source = source.sources[0]
    if not isinstance(source, Snapshot):
        return NO_SETTINGS
    return settings_of(source.state).inside(view.prefix)


def source_settings(data: object) -> StoredSettings | None:
    """None unless the data that a user gave to a write is stored already."""
    data = data.dataset if isinstance(data, CellArray) else data
    return settings_of_view(data._view) if isinstance(data, Dataset) else None


def options_for(data: object, options: WriteOptions) -> WriteOptions:
    source = source_settings(data)
    return options if source is None else options.copying(source)
