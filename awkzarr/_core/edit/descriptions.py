"""Keeps what the attrs say about columns true when fields are renamed, dropped or replaced."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from awkzarr._adapters import notes
from awkzarr._adapters.cf_names import LAYOUT
from awkzarr._core.format.encoded import EncodedAttrs
from awkzarr._core.layout.base import Path
from awkzarr._core.layout.renaming import Renaming
from awkzarr._core.read import derived_attrs


def following(
    attrs: EncodedAttrs, names: Mapping[Path, str | None], *, replaced: bool = False
) -> EncodedAttrs | None:
    """The attrs after fields get new names, or go if those are None. None if nothing changes.

    If they are `replaced` by others of their names, the index and the primary geometry stay.
    """
    before = attrs.decoded()
    columns = {path[0]: new for path, new in names.items() if len(path) == 1 and not replaced}
    after = notes.following(before, columns)
    if any(path[:1] == ("geometry",) and new is None for path, new in names.items()):
        after = derived_attrs.without_bounds(after)
    # The user can set any attr, so this one may be missing or malformed.
    with suppress(LookupError, TypeError, AttributeError):
        after[LAYOUT] = _xarray_layout(before[LAYOUT], Renaming.of(names).new_path)
    return None if (encoded := EncodedAttrs.of(after)) == attrs else encoded


def _xarray_layout(layout: dict[str, Any], moved: Callable[[Path], Path | None]) -> dict[str, Any]:
    # A dimension of samples has the name of their list.
    paths = [known.get("path", ()) for known in layout["variables"].values()]
    lists = {path[0] for path in paths if len(path) > 1}
    samples = {old: new[0] for old in {*lists, *layout["counts"]} if (new := moved((old,)))}
    counts = {
        samples[dimension]: new[0]
        for dimension, name in layout["counts"].items()
        if dimension in samples and (new := moved((name,)))
    }
    variables = {}
    for name, known in layout["variables"].items():
        if "path" not in known:
            variables[name] = known
        elif path := moved(tuple(known["path"])):
            dims = [samples.get(one, one) for one in known["dims"]]
            variables[name] = known | {"path": list(path), "dims": dims}
    return layout | {"counts": counts, "variables": variables}
