"""The logical types that release 1.1 kept only in a dataset's attrs."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.layout import forms
from awkzarr._core.layout.traversal import walk
from tests.support.old_stores import STORES


def stored(name):
    """The form and the attrs as release 1.1 wrote them."""
    ds = awkzarr.open(STORES / f"{name}.zip")
    return forms.from_form(ds.form), dict(ds.attrs)


def types_in(node, attrs):
    from awkzarr._core.format.legacy import with_types_from_attrs
    from awkzarr._core.layout import logical

    node = with_types_from_attrs(node, attrs)
    assert with_types_from_attrs(node, attrs) is node
    return [logical.all_of(one.parameters) for one in walk(node) if logical.of(one)]


def test_calendars_and_scale_factors_become_types():
    found = {str(kind) for kinds in types_in(*stored("stations")) for kind in kinds}
    assert found == {"days since 2000-01-01, 360_day calendar", "times 0.5 plus 0.0", "m"}


@pytest.mark.parametrize(
    ("name", "crs", "edges"),
    [
        ("mercator", "EPSG:3857", "planar"),
        ("degrees", "OGC:CRS84", "planar"),
        ("routes", "OGC:CRS84", "spherical"),
    ],
)
def test_a_crs_and_edges_become_types(name, crs, edges):
    [shapes] = [kind for kinds in types_in(*stored(name)) for kind in kinds]
    assert (str(shapes), shapes.edges) == (f"geometry in {crs}", edges)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"type": np.arange(3), "awkzarr.xarray": 1, "awkzarr.metadata": {"geo": "["}},
        {"type": "FeatureCollection", "awkzarr.metadata": "geo"},
        {"awkzarr.xarray": {"variables": {"y": {"path": ["y"], "attrs": {"scale_factor": 2}}}}},
        {"awkzarr.metadata": {"geo": '{"columns": {"geometry": {"encoding": "WKB"}}}'}},
    ],
)
def test_attrs_that_describe_no_column_add_nothing(attrs):
    assert types_in(forms.from_form(ak.Array([{"geometry": 1}]).layout.form), attrs) == []
