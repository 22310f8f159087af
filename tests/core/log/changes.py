"""Every kind of change, each as a call on a folder in which `prepare` has set the scene."""

import json
import os
import pickle
from collections.abc import Callable
from typing import NamedTuple

import awkward as ak
import numpy as np
import pytest
import zarr
from zarr.storage import FsspecStore, LocalStore, ObjectStore

import awkzarr
from awkzarr._cli import main
from tests.support.executors import Pickling

OLD = [{"x": 1, "y": 2}, {"x": 3, "y": 4}, {"x": 5, "y": 6}]
NEW = [{"x": 7, "y": 8}, {"x": 9, "y": 10}]
ONLY_X = [{"x": row["x"]} for row in OLD]


def write(rows, place, **options):
    """By default the rows take one array, a bundle."""
    return ak.to_zarr(rows, place, **options)


def _old(place):
    write(OLD, place)


def _plain(place):
    write(OLD, place, bundle=False)


def _drop(place):
    awkzarr.drop_fields(place, "y")


def nothing(place):
    pass


class Change(NamedTuple):
    make: Callable
    #: The rows afterwards.
    rows: list
    prepare: Callable = _old
    #: Where the dataset or the file is, in the folder.
    path: str = "d"


def _in_two_parts(place):
    write(OLD[:2], place)
    write(OLD[2:], place, mode="a")


def then(*steps):
    return lambda place: [step(place) for step in steps]


def _stream(place, **options):
    with awkzarr.Writer(place, part_bytes=1, **options) as writer:
        writer.write(NEW)
        writer.write(NEW)


def _flush(place):
    writer = awkzarr.Writer(place, mode="a")
    writer.write(NEW)
    writer.flush()


def _sum(rows):
    return rows.x + rows.y


def _parts(place, mode):
    part = awkzarr.write_part(NEW, place)
    awkzarr.commit(place, [pickle.loads(pickle.dumps(part))], mode=mode)


def _dask(place, compute):
    dask = pytest.importorskip("dask")
    import awkzarr.dask

    with dask.config.set(scheduler="synchronous"):
        partitions = [dask.delayed(ak.Array)(NEW)]
        result = awkzarr.dask.to_zarr(partitions, place, mode="a", compute=compute)
        return result if compute else result.compute()


def _consolidated(place, zarr_format=3, rows=None):
    zarr.open_group(place.parent, mode="w", zarr_format=zarr_format, attributes={"theirs": 1})
    if rows:
        ak.to_zarr(rows, place)
    zarr.consolidate_metadata(place.parent)


def _obstore(place):
    return ObjectStore(pytest.importorskip("obstore.store").LocalStore(place.parent))


def _grid(place):
    awkzarr.open_cells(place, "w-", shape=2, dtype="i8")[:] = [np.arange(2), np.arange(3)]


def _cells(*cells):
    return [{"shape": [len(cell)], "data": cell} for cell in cells]


def _assign(place):
    awkzarr.open_cells(place, "r+")[0] = np.array([7, 8])


def _assign_together(place):
    with (grid := awkzarr.open_cells(place, "r+")).transaction():
        grid[0], grid[1] = np.array([7, 8]), np.array([9])


def _grid_attrs(place):
    awkzarr.open_cells(place, "r+").attrs["a"] = 1


def _convert(*flags):
    def run(place):
        assert main(["convert", str(place.with_name("in.jsonl")), str(place), *flags]) == 0

    return run


def _input(place):
    place.with_name("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in NEW))


def _lose(*keys):
    return lambda place: [os.remove(place / key) for key in keys]


def _delete(place):
    awkzarr.delete_rows(place, rows=[0])


def _index(place):
    awkzarr.create_index(place, "x")


def _upsert(place):
    awkzarr.update_rows(place, [NEW[0], {"x": 3, "y": 0}], on="x", unmatched="append")


def _group(place, **columns):
    awkzarr.append_grouped(place, columns, by="x", into="y", order_by="t")


def _repair(place):
    awkzarr.repair(place, apply=True)


def _overwrite(place, **options):
    write(NEW, place, mode="w", **options)


def append(place, **options):
    write(NEW, place, mode="a", **options)


CHANGES = {
    "create": Change(lambda p: ak.to_zarr(NEW, p), NEW, nothing),
    "create in new folders": Change(lambda p: write(NEW, p), NEW, nothing, "a/b/d"),
    "create in new groups": Change(
        lambda p: write(NEW, p.parents[2], path="g/h/d"), NEW, nothing, "a/s/g/h/d"
    ),
    "create in a consolidated group": Change(lambda p: write(NEW, p), NEW, _consolidated, "s/d"),
    "append": Change(append, OLD + NEW),
    "overwrite": Change(_overwrite, NEW),
    "overwrite, not durable": Change(lambda p: _overwrite(p, durable=False), NEW),
    "overwrite a tag": Change(_overwrite, NEW, then(_old, lambda p: awkzarr.tag(p, "t"), append)),
    "overwrite in a consolidated group": Change(
        _overwrite, NEW, lambda p: _consolidated(p, rows=OLD), "s/d"
    ),
    "export": Change(
        lambda p: ak.to_zarr(NEW, p.parent, path="d", zarr_format=2), NEW, nothing, "s/d"
    ),
    "overwrite an export": Change(
        lambda p: ak.to_zarr(NEW, p, mode="w"), NEW, lambda p: _consolidated(p, 2, OLD), "s/d"
    ),
    "zip": Change(lambda p: write(NEW, p), NEW, nothing, "a/b/d.zip"),
    "overwrite a zip": Change(_overwrite, NEW, path="d.zip"),
    "overwrite a zip, not durable": Change(
        lambda p: _overwrite(p, durable=False), NEW, path="d.zip"
    ),
    "new Writer": Change(_stream, NEW + NEW, nothing),
    "Writer": Change(lambda p: _stream(p, mode="a"), OLD + NEW + NEW),
    "flush": Change(_flush, OLD + NEW),
    "first parts": Change(lambda p: _parts(p, "w-"), NEW, nothing, "a/d"),
    "parts": Change(lambda p: _parts(p, "a"), OLD + NEW),
    "Dask": Change(lambda p: _dask(p, True), OLD + NEW),
    "Dask, later": Change(lambda p: _dask(p, False), OLD + NEW),
    "LocalStore": Change(lambda p: append(LocalStore(p)), OLD + NEW),
    "file URL": Change(lambda p: append(p.as_uri()), OLD + NEW),
    "fsspec": Change(lambda p: append(FsspecStore.from_url(p.as_uri())), OLD + NEW),
    "obstore": Change(lambda p: append(_obstore(p), path="d"), OLD + NEW),
    "new grid": Change(
        lambda p: awkzarr.open_cells(p, "w-", shape=2, dtype="i8"), [None, None], nothing
    ),
    "cell": Change(_assign, _cells([7, 8], [0, 1, 2]), _grid),
    "cells": Change(_assign_together, _cells([7, 8], [9]), _grid),
    "attrs of a grid": Change(_grid_attrs, _cells([0, 1], [0, 1, 2]), _grid),
    "delete": Change(_delete, OLD[1:]),
    "update": Change(lambda p: awkzarr.update_rows(p, NEW, rows=[0, 1]), NEW + OLD[2:]),
    "upsert": Change(_upsert, [OLD[0], {"x": 3, "y": 0}, OLD[2], NEW[0]], then(_old, _index)),
    "add items": Change(
        lambda p: _group(p, x=[1, 3], t=[1, 4]),
        [{"x": 1, "y": [{"t": 1}, {"t": 2}]}, {"x": 3, "y": [{"t": 4}]}],
        lambda p: _group(p, x=[1], t=[2]),
    ),
    "index": Change(_index, OLD),
    "compact with an index": Change(
        lambda p: awkzarr.compact(p), OLD[1:], then(_old, _index, _delete)
    ),
    "add a field": Change(
        lambda p: awkzarr.add_fields(p, {"z": "x + y"}),
        [row | {"z": row["x"] + row["y"]} for row in OLD],
    ),
    "add a field by workers": Change(
        lambda p: awkzarr.add_fields(p, {"z": _sum}, batch_size=2, executor=Pickling()),
        [row | {"z": row["x"] + row["y"]} for row in OLD],
        _in_two_parts,
    ),
    "compact by workers": Change(
        lambda p: awkzarr.compact(p, executor=Pickling()), OLD, _in_two_parts
    ),
    "drop a field": Change(_drop, ONLY_X),
    "rename a field": Change(
        lambda p: awkzarr.rename_fields(p, {"y": "z"}), [{"x": r["x"], "z": r["y"]} for r in OLD]
    ),
    "attrs": Change(lambda p: awkzarr.update_attrs(p, {"a": 1}), OLD),
    "tag": Change(lambda p: awkzarr.tag(p, "t"), OLD),
    "untag": Change(
        lambda p: awkzarr.untag(p, "t"), OLD, then(_old, lambda p: awkzarr.tag(p, "t"))
    ),
    "restore": Change(lambda p: awkzarr.restore(p, 0), OLD, then(_old, append)),
    "compact": Change(lambda p: awkzarr.compact(p), OLD, _in_two_parts),
    "vacuum": Change(
        lambda p: awkzarr.vacuum(p, older_than=0),
        OLD,
        then(_in_two_parts, lambda p: awkzarr.compact(p), lambda p: awkzarr.write_part(NEW, p)),
    ),
    "purge": Change(lambda p: awkzarr.purge(p, older_than=0), OLD[1:], then(_old, _delete)),
    "purge a field": Change(lambda p: awkzarr.purge(p, older_than=0), ONLY_X, then(_old, _drop)),
    "create, plain": Change(_plain, OLD, nothing),
    "append, plain": Change(append, OLD + NEW, _plain),
    "overwrite, plain": Change(lambda p: _overwrite(p, bundle=False), NEW, _plain),
    "update, plain": Change(
        lambda p: awkzarr.update_rows(p, NEW, rows=[0, 1]), NEW + OLD[2:], _plain
    ),
    "vacuum a field, plain": Change(
        lambda p: awkzarr.vacuum(p, older_than=0), ONLY_X, then(_plain, _drop)
    ),
    "compact to bundles": Change(lambda p: awkzarr.compact(p, bundle=True), OLD, _plain),
    "compact from bundles": Change(lambda p: awkzarr.compact(p, bundle=False), OLD),
    "repair the root": Change(_repair, OLD, then(_old, _lose("zarr.json"))),
    "repair the log": Change(_repair, OLD, then(_in_two_parts, _lose("commits/0/zarr.json"))),
    "convert to Zarr": Change(_convert(), NEW, _input),
    "convert to JSON": Change(_convert(), NEW, _input, "d.jsonl"),
    "convert over Parquet": Change(
        _convert("--overwrite"),
        NEW,
        then(_input, lambda p: ak.to_parquet(ak.Array(OLD), p)),
        "d.parquet",
    ),
}


def rows_at(place, **options):
    """None if nothing is there."""
    try:
        if place.suffix == ".jsonl":
            return [json.loads(line) for line in place.read_text().splitlines()]
        if place.suffix == ".parquet":
            return ak.from_parquet(place).to_list()
        return ak.from_zarr(place, **options).to_list()
    except FileNotFoundError:
        return None
