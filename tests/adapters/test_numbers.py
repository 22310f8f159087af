"""Numbers that text or a float would get wrong."""

from decimal import Decimal

import numpy as np
import pytest

import awkzarr

pa = pytest.importorskip("pyarrow")

PRICES = [Decimal(text) for text in ("9.50", "10.10", "-2.00", "100.00")] + [None]


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("p > 9.5", [1, 3]),
        ("p < 0", [2]),
        ("p == 10.1", [1]),
        ("p in [100, -2]", [2, 3]),
        ("p < q", [0, 2]),
        ("abs(p) * 2 == 4", [2]),
        ("max(many) > 10", [1, 3]),
        ("coded >= 100", [3]),
        ("p is None", [4]),
    ],
)
def test_filters_compare_decimals_as_numbers(store, where, rows):
    prices = pa.array(PRICES, pa.decimal128(38, 2))
    table = pa.table(
        {
            "n": range(5),
            "p": prices,
            "q": pa.array([Decimal(10)] * 5, pa.decimal128(38, 20)),
            "many": [[one, Decimal(9)] for one in PRICES],
            "coded": prices.dictionary_encode(),
        }
    )
    # Each part has statistics, which must not rule out a row by the order of text.
    awkzarr.to_zarr(table[:2], store)
    assert awkzarr.to_zarr(table[2:], store, mode="a").read(where=where).n.to_list() == rows


@pytest.mark.parametrize(
    ("value", "where"),
    [("0.10000000000000000001", "p > 0.1"), ("9007199254740993", "p != 9007199254740992")],
)
def test_a_decimal_compares_with_all_its_digits_and_not_with_text(store, value, where):
    ds = awkzarr.to_zarr(pa.table({"p": [Decimal(value)]}), store)
    assert len(ds.read(where=where)) == 1
    with pytest.raises(awkzarr.FilterError, match=r"(?s)does not work on.*\^"):
        ds.read(where='p > "10"')


@pytest.mark.parametrize(("big", "small"), [(2**64 - 1, 1), (2**53 + 1, -1)])
@pytest.mark.parametrize(
    "pair",
    [
        lambda big, small: (np.array([big], "u8"), [small]),
        lambda big, small: (np.array([big], "u8"), [small, None, "a"]),
        lambda big, small: (np.array([big], "u8"), np.array([small], "i1")),
        lambda big, small: (np.array([[big]], "u8"), [[small], []]),
        lambda big, small: (np.array(big, "u8"), small),
    ],
)
def test_uint64_beside_other_integers_stays_exact(store, pair, big, small):
    values = pair(big, small)
    found = awkzarr.to_zarr([{"x": one} for one in values], store).read().x.to_list()
    assert repr(found) == repr([one.tolist() if hasattr(one, "dtype") else one for one in values])


def test_integers_that_no_dtype_holds_together_are_refused(store):
    with pytest.raises(ValueError, match=f"both -1 and {2**63}"):
        awkzarr.to_zarr([{"x": np.array([2**63], "u8")}, {"x": [-1]}], store)
