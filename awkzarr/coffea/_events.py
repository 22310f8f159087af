"""`events`: a Dataset as NanoEvents."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import awkward as ak
from coffea.nanoevents import NanoAODSchema

from awkzarr._api.dataset import Dataset
from awkzarr.coffea._absent_indexes import explaining
from awkzarr.coffea._collections import collections_of
from awkzarr.coffea._references import Factory, Targets


def events(
    dataset: Dataset,
    *,
    schemaclass: type[NanoAODSchema] = NanoAODSchema,
    metadata: Mapping[str, Any] | None = None,
) -> ak.Array:
    """Return a dataset as coffea's NanoEvents. A column is read when it is first used.

    Cross-references, such as `matched_jet` and `children`, work for any choice and order of the
    events. They lead to the stored collections, whatever `columns=` and `items=` have left out.
    One into a collection that is absent, or was stored cut or sorted, raises `AwkzarrError`.

    Stored global indexes, such as `jetIdxG`, are computed anew for particles in any lists,
    records and options. A cut or copied collection lacks those that need all of its items, so its
    `children` raise `AwkzarrError`.

    Parameters
    ----------
    dataset
        From `awkzarr.open`, or a selection of one. It holds a NanoAOD from `awkzarr convert`, with
        or without `--nest`, or NanoEvents that were saved with `awkzarr.to_zarr`.
    schemaclass
        `NanoAODSchema` or a subclass, such as `PFNanoAODSchema`.
    metadata
        Added to `events.metadata`.

    Examples
    --------
    >>> jets = {"Jet_pt": [[50.0], [40.0, 30.0]], "Jet_genJetIdx": [[0], [1, -1]], "nJet": [1, 2]}
    >>> true = {"GenJet_pt": [[51.0], [9.0, 42.0]], "nGenJet": [1, 2]}
    >>> rest = {f"Jet_{name}": jets["Jet_pt"] for name in ("eta", "phi", "mass")}
    >>> rest |= {f"GenJet_{name}": true["GenJet_pt"] for name in ("eta", "phi", "mass")}
    >>> ds = awkzarr.to_zarr(jets | true | rest, "nano.zarr")
    >>> awkzarr.coffea.events(ds.select(where="nJet > 1")).Jet.matched_gen.pt.to_list()
    [[42.0, None]]
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"pass a Dataset from awkzarr.open, not a {type(dataset).__name__}. For some of its "
            "events, pass ds.select(rows=slice(start, stop))."
        )
    if not (isinstance(schemaclass, type) and issubclass(schemaclass, NanoAODSchema)):
        raise TypeError(f"schemaclass must be NanoAODSchema or a subclass, not {schemaclass!r}")
    view = dataset._view
    kept = (view.prefix,) if view.prefix else None
    whole = replace(view, source=view.source.uncut, kept=kept, order=None)
    stored = collections_of(whole, schemaclass)
    targets = Targets(whole, stored, schemaclass)
    layout = all_stored = targets.with_indexes(stored.events)
    if view.kept != kept or view.cut_source:
        # The lists of the collection "Jet" are the column "Jet", or columns such as "Jet_pt".
        paths = (path[len(view.prefix) :] for path in view.source.cut_paths)
        cut = {path[0].partition("_")[0] for path in paths if len(path) == 1}
        layout = targets.with_indexes(collections_of(view, schemaclass).events, cut)
    metadata = {**(layout.parameter("metadata") or {}), **(metadata or {})}
    behavior = schemaclass.behavior()
    if view.behavior:
        behavior = {**behavior, **view.behavior}
    factory = Factory(targets, all_stored, explaining(behavior, layout, all_stored))
    return factory.array(layout.with_parameter("metadata", metadata), view.attrs())
