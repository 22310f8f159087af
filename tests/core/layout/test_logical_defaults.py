"""A logical type that says only how it is stored is handled with care everywhere."""

from dataclasses import dataclass

import awkward as ak
import pytest

import awkzarr
from awkzarr._core.layout import logical, parameters


@dataclass(frozen=True)
class Money(logical.LogicalType):
    currency: str

    keys = ("test.money",)

    @classmethod
    def of(cls, parameters):
        return cls(parameters["test.money"]) if "test.money" in parameters else None

    def parameters(self):
        return {"test.money": self.currency}

    def __str__(self):
        return f"money in {self.currency}"


def money(currency):
    return ak.with_parameter([100, 250], "test.money", currency)


@pytest.fixture
def ds(store, monkeypatch):
    monkeypatch.setattr(logical, "_CLASSES", (*logical._CLASSES, Money))
    monkeypatch.setattr(logical, "KEYS", logical.KEYS | {*Money.keys})
    monkeypatch.setattr(parameters, "_ANNOTATIONS", parameters._ANNOTATIONS | {*Money.keys})
    return awkzarr.to_zarr(ak.Array({"eur": money("EUR"), "usd": money("USD")}), store)


def test_it_joins_only_an_equal_type(ds, store):
    assert len(awkzarr.to_zarr(ds.read(), store, mode="a")) == 4
    for other in money("USD"), [1, 2]:
        with pytest.raises(awkzarr.TypeMismatchError, match="money in EUR"):
            awkzarr.to_zarr(ak.Array({"eur": other, "usd": money("USD")}), store, mode="a")


def test_it_compares_but_does_not_compute(ds):
    assert ds.read(where="eur > 200").eur.to_list() == [250]
    for where in "eur == usd", "eur + 1 > 2":
        with pytest.raises(awkzarr.FilterError, match="does not work on money in EUR"):
            ds.read(where=where)


def test_it_stays_on_copies_and_leaves_computed_values(ds):
    rows = awkzarr.add_fields(ds, {"copy": "eur", "double": lambda rows: rows.eur * 2}).read()
    assert ak.parameters(rows["copy"]) == {"test.money": "EUR"}
    assert not ak.parameters(rows["double"])


def test_views_name_it(ds):
    assert "money in EUR" in repr(ds)
