"""What only the stores of releases 1.0 and 1.1 need."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from awkzarr._core.format.manifest import Contents
from awkzarr._core.format.names import is_bundled
from awkzarr._core.format.settings import StoredSettings
from awkzarr._core.layout import logical
from awkzarr._core.layout.base import Node, Path
from awkzarr._core.layout.logical import Geometry, Quantity
from awkzarr._core.layout.stating import changed_at, with_geometry, with_type


def settings_of(state: Contents) -> StoredSettings:
    """What a dataset remembers. Release 1.1 stored no settings, and followed the last part."""
    settings, is_old = state.settings, not state.typed
    if is_old and settings.bundle is None and state.parts and is_bundled(state.parts[-1].name):
        return replace(settings, bundle=True)
    return settings


def with_types_from_attrs(node: Node, attrs: Mapping[str, Any]) -> Node:
    """A dataset's form, with the logical types that release 1.1 kept only in the attrs.

    Those are a quantity's calendar, packing, missing values and flags, the CRS of GeoJSON, and the
    edges and the epoch of GeoParquet. If there is nothing to add, the result is the very same node.
    """
    for path, change in _changes(attrs):
        node = changed_at(node, path, change)
    return node


def _changes(attrs: Mapping[str, Any]) -> Iterator[tuple[Path, Callable[[Node], Node]]]:
    # The user can set any attr, so each may be missing or malformed.
    with suppress(LookupError, TypeError, AttributeError):
        for variable in attrs["awkzarr.xarray"]["variables"].values():
            kind = Quantity.of_attributes(variable["attrs"])
            if kind and kind != Quantity(kind.units) and variable.get("path"):
                yield tuple(map(str, variable["path"])), partial(_with_quantity, described=kind)
    with suppress(LookupError, TypeError):
        for name, shapes in Geometry.of_geoparquet(attrs["awkzarr.metadata"]["geo"]).items():
            yield (name,), partial(with_geometry, described=shapes)
    if isinstance(word := attrs.get("type"), str) and word == "FeatureCollection":
        yield ("geometry",), partial(with_geometry, described=Geometry.of_geojson(attrs))


def _with_quantity(node: Node, described: Quantity) -> Node:
    own = Quantity.of(logical.parameters_of(node)) or Quantity()
    # Release 1.1 stored the units with the values, so other units mean another column.
    return with_type(node, described) if own == Quantity(described.units) else node
