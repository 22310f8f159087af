import awkward as ak
import hypothesis_awkward.strategies as st_ak
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exact import plain, scratch
from tests.support.samples import events


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return ak.to_zarr(events(30), tmp_path_factory.mktemp("columns") / "events.zarr")


@pytest.mark.parametrize(
    ("columns", "kept"),
    [
        ("met", ["met"]),
        ("muons", ["muons.pt", "muons.eta"]),
        ("muons.*", ["muons.pt", "muons.eta"]),
        ("muons.{eta,pt}", ["muons.pt", "muons.eta"]),
        ("*.pt", ["muons.pt", "jets.pt"]),
        ("{jets,muons}.e?a", ["muons.eta", "jets.eta"]),
        (["jets.pt", "id"], ["id", "jets.pt"]),
        (("met", "id"), ["id", "met"]),
        (["jets", "jets.pt"], ["jets.pt", "jets.eta"]),
        ([("jets", "eta")], ["jets.eta"]),
        ([], []),
    ],
)
def test_patterns_keep_columns_in_stored_order(ds, columns, kept):
    found = ds.read(columns=columns)
    assert found.layout.form.columns() == kept
    assert len(found) == 30
    for column in kept:
        path = tuple(column.split("."))
        assert found[path].to_list() == events(30)[path].to_list()


def test_a_record_keeps_its_name(ds):
    assert str(ds.read(columns="jets.pt").type) == "30 * {jets: var * Momentum[pt: float32]}"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("muons.ptt", 'events.zarr: no column "muons.ptt". Did you mean "muons.pt"'),
        ("muons.{pt,phi}", 'no column "muons.phi"'),
        ("MET", 'Did you mean "met"'),
        ([("muons.pt",)], 'no column "muons.pt"'),
        ("zz*", 'Its fields are "id", "met"'),
    ],
)
def test_an_unknown_name_gets_the_nearest(ds, columns, message):
    with pytest.raises(KeyError, match=message):
        ds.read(columns=columns)


def test_a_whole_name_comes_before_a_pattern(store):
    ds = ak.to_zarr([{"a.b": {"c": 1, "d": 2}, "a": {"b": 3, "*": 4}}], store)
    assert ds.read(columns="a.b.c").to_list() == [{"a.b": {"c": 1}}]
    assert ds.read(columns="a.*").to_list() == [{"a": {"*": 4}}]
    assert ds.read(columns=[("a", "b")]).to_list() == [{"a": {"b": 3}}]


def test_tuple_slots_keep_their_numbers(store):
    ds = ak.to_zarr([{"t": (1, "a", 2.5)}], store)
    assert ds.read(columns="t.{0,1}").to_list() == [{"t": (1, "a")}]
    assert ds.read(columns=[("t", 2)]).to_list() == [{"t": {"2": 2.5}}]


def test_union_members_without_the_column_stay(store):
    members = [ak.to_layout([{"x": 1, "y": 2}]), ak.to_layout([{"y": "a"}]), ak.to_layout([7])]
    tags, index = ak.index.Index8([2, 1, 0]), ak.index.Index64([0, 0, 0])
    for _ in range(2):
        ds = ak.to_zarr(ak.contents.UnionArray(tags, index, members), store, mode="a")
    assert ds.read(columns="x").to_list() == [7, {}, {"x": 1}] * 2


def test_field_names_give_a_narrower_dataset(ds):
    array = events(30)
    for key in (
        "muons",
        ("muons", "pt"),
        ["met", "id"],
        (["jets", "muons"], "pt"),
        ("jets", ["eta"]),
    ):
        assert str(ds[key].type) == str(array[key].type)
        assert ds[key].fields == array[key].fields
        assert ds[key].read().to_list() == array[key].to_list()
        assert ds[key][[4, 2]].to_list() == array[key][[4, 2]].to_list()
    assert ds[["met", "muons"]]["muons"]["eta"].read().to_list() == array.muons.eta.to_list()
    assert ds[["met", "id"]].read(columns="id").fields == ["id"]
    assert ds["muons"].read(columns="eta").to_list() == array.muons[["eta"]].to_list()
    with pytest.raises(KeyError, match='no column "id"'):
        ds[["met"]]["id"]


def _paths(form):
    if form.is_record:
        pairs = zip(form.fields, form.contents, strict=True)
        return [(name, *rest) for name, child in pairs for rest in [(), *_paths(child)]]
    children = (
        form.contents if form.is_union else [form.content] if hasattr(form, "content") else []
    )
    return [path for child in children for path in _paths(child)]


def _only(value, path):
    if isinstance(value, tuple):
        value = {str(i): item for i, item in enumerate(value)}
    if isinstance(value, dict):
        return {k: _only(v, path[1:]) for k, v in value.items() if not path or k == path[0]}
    return [_only(item, path) for item in value] if isinstance(value, list) else value


@st.composite
def _records(draw):
    """A record or a tuple of any layouts, which may be inside a list, an option or a union."""
    fields = draw(
        st.lists(st_ak.constructors.arrays(max_size=15, min_length=1), min_size=1, max_size=2)
    )
    names = draw(st.sampled_from([None, ["a", "a.b"][: len(fields)]]))
    array = ak.Array(ak.contents.RecordArray([field.layout for field in fields], names))
    wrap = draw(
        st.sampled_from(
            [
                lambda a: a,
                lambda a: ak.unflatten(a, [0, len(a)]),
                lambda a: ak.mask(a, [i % 2 == 0 for i in range(len(a))]),
                lambda a: ak.contents.UnionArray(
                    ak.index.Index8([1, 0]), ak.index.Index64([0, 0]), [a.layout, ak.to_layout([1])]
                ),
            ]
        )
    )
    return ak.Array(wrap(array))


@given(_records(), st.data())
def test_any_column_of_any_layout(array, data):
    paths = _paths(array.layout.form)
    path = data.draw(st.sampled_from(paths))
    with scratch() as store:
        for _ in range(2):
            ds = ak.to_zarr(array, store, mode="a", chunk_bytes=8)
        found = ds.read(columns=[path], rows=slice(1, None))
    assert _only(plain(found), ()) == _only((plain(array) * 2)[1:], path)
