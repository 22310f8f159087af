"""Arrays as JSON data that does not depend on how a library prints them."""

import awkward as ak
import numpy as np


def _plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.str, list(value.shape), value.tobytes().hex()]
    if isinstance(value, dict):
        return [[_plain(key), _plain(item)] for key, item in sorted(value.items())]
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(_plain, value))}
    return value if isinstance(value, str | int | None) else repr(value)


def of_array(array):
    is_record = isinstance(array, ak.Record)
    layout = array.layout.array if is_record else array.layout
    return {
        "record": is_record,
        "form": layout.form.to_dict(verbose=False),
        "attrs": _plain(dict(array.attrs)),
        "rows": _plain(layout.to_list()),
    }


def of_rows(rows):
    return _plain(rows)


def of_statistics(ds):
    """For rows that are ndarrays of any shape."""
    described = ds.describe()
    return {
        "sums": [int(cell.sum()) for cell in ds.to_numpy()],
        "shapes": _plain(described[()].shapes),
        "shares": [round(share, 1) for share in described["data"].bin_shares],
    }


def of_table(table):
    return {
        "metadata": _plain({key.decode(): value for key, value in table.schema.metadata.items()}),
        "rows": [[str(value) for value in row.values()] for row in table.to_pylist()],
    }


def of_numpy(array):
    if array is None:
        return None
    if isinstance(array, np.ma.MaskedArray):
        return {"mask": array.mask.tolist(), "filled": of_numpy(array.filled())}
    if array.dtype == object:
        return {"shape": list(array.shape), "cells": [of_numpy(cell) for cell in array.flat]}
    if array.dtype.names:
        fields = array.dtype.fields.items()
        found = [[name, field[1], of_numpy(array[name])] for name, field in fields]
        return {"itemsize": array.dtype.itemsize, "fields": found}
    return _plain(array)
