import pickle
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import numpy as np
import pytest
from awkward import contents as c

import awkzarr
from awkzarr import ConflictError, TypeMismatchError
from tests.support.exact import assert_same_buffers, form, plain
from tests.support.samples import categorical, events, every_node, index, leaf
from tests.support.stores import document, files, part_folders


def _append_all(batches, store, **options):
    for batch in batches:
        ds = ak.to_zarr(batch, store, mode="a", **options)
    return ds


def _with_writer(batches, store, **options):
    with awkzarr.Writer(store, **options) as writer:
        for batch in batches:
            writer.write(batch)
    return writer.dataset


def _with_parts(batches, store, **options):
    parts = [pickle.loads(pickle.dumps(awkzarr.write_part(batch, store))) for batch in batches]
    return awkzarr.commit(store, parts, **options)


ways = pytest.mark.parametrize("write", [_append_all, _with_writer, _with_parts])


@ways
@pytest.mark.parametrize(
    ("batches", "joined"),
    [
        ([[{"x": []}], [{"x": [1.5]}], [{"x": None}]], "{x: option[var * float64]}"),
        ([[{"a": 1, "b": "x"}], [{"b": "y", "a": 2}]], "{a: int64, b: string}"),
        ([np.ones((1, 2), "i4"), [[1, 2, 3]]], "var * int64"),
        ([np.ones((1, 2), "f4"), ak.to_regular([[1.5, 2]])], "2 * float64"),
        ([np.array([200], "u1"), np.array([-1], "i1")], "int16"),
        ([[2**53], [0.5]], "float64"),
        ([np.array([2**63], "u8"), [1]], "uint64"),
        ([[1], np.array([2], "u8")], "int64"),
        ([[0.5], [1j]], "complex128"),
        ([[None], [1, "a"], ["b"], [2.5]], "union[?float64, ?string]"),
        ([[1, "a"], ["b", 2]], "union[int64, string]"),
        ([ak.Array([{"x": 1}, {"x": 2}])[[1, 1, 0]], [{"x": 3}]], "{x: int64}"),
        ([[], ["a"], []], "string"),
    ],
)
def test_types_that_join_without_asking(write, batches, joined, store):
    ds = write(batches, store)
    expected = [row for batch in batches for row in ak.to_list(batch)]
    assert str(ds.type.content) == joined
    assert ds.read().to_list() == ds.read(virtual=True).to_list() == expected
    assert ds[::-1].to_list() == expected[::-1]
    assert awkzarr.compact(store).read().to_list() == expected


@ways
def test_none_makes_a_categorical_optional(write, store):
    first = categorical([0], ["a"])
    ds = write([first, [None]], store)
    layout = ak.to_layout(first)
    expected = c.IndexedOptionArray(index([0, -1]), layout.content, parameters=layout.parameters)
    assert form(ds.read()) == form(ds.read(virtual=True)) == form(expected)
    assert ds[::-1].to_list() == [None, "a"]
    assert awkzarr.compact(store).read().to_list() == ["a", None]


def test_every_layout_of_one_type_joins_every_other(tmp_path):
    nodes = every_node()
    for kinds in (
        ("offsets", "starts", "regular"),
        ("indexed", "option ", "byte m", "bit", "unm", "int64"),
    ):
        batches = [
            array for name, array in nodes.items() if name.startswith(kinds) and "size" not in name
        ]
        ds = _append_all(batches, tmp_path / kinds[0], chunk_bytes=16)
        expected = [row for batch in batches for row in batch.to_list()]
        assert ds.read().to_list() == expected
        assert ds[1::3].to_list() == expected[1::3]
        assert ds.form.to_dict()["class"] in ("ListOffsetArray", "IndexedOptionArray")


@ways
@pytest.mark.parametrize(
    ("batches", "message", "expected"),
    [
        ([[{"a": 1}], [{"a": 1, "b": 2}]], '"b".*is new', [{"a": 1, "b": None}, {"a": 1, "b": 2}]),
        (
            [[[{"a": 1, "b": [2]}]], [[{"a": 3}]]],
            '"b".*is missing',
            [[{"a": 1, "b": [2]}], [{"a": 3, "b": None}]],
        ),
        ([[{"a": 1}], [{"a": "x"}]], '"a" has type int64.*have string', [{"a": 1}, {"a": "x"}]),
        ([[1, "a"], [[2]]], r"union\[int64, string\].*var \* int64", [1, "a", [2]]),
        ([[1, None], [True]], "bool", [1, None, True]),
    ],
)
def test_types_that_need_evolve(write, batches, message, expected, tmp_path):
    with pytest.raises(TypeMismatchError, match=message):
        write(batches, tmp_path / "refused")
    assert repr(write(batches, tmp_path / "evolved", evolve=True).read().to_list()) == repr(
        expected
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ([{"n": 2**53 + 1}], [{"n": 0.5}], '"n" has both int64 and float64'),
        ([0.5], [2**53 + 1], "int64 and float64"),
        ([-1], np.array([2**63], "u8"), "uint64 and int64"),
        (leaf([1.0], units="GeV"), leaf([1.0], units="MeV"), 'GeV.*MeV.*differ in "units"'),
        (np.array([1], "M8[D]"), np.array([1], "M8[ms]"), r"datetime64\[D\].*datetime64\[ms\]"),
        (np.ones((1, 2)), np.ones((1, 3)), "from_regular"),
        (ak.Array([{"x": 1}], with_name="A"), ak.Array([{"x": 1}], with_name="B"), "__record__"),
    ],
)
def test_other_types_are_refused_and_nothing_is_written(old, new, message, store):
    ak.to_zarr(old, store)
    before = files(store)
    with pytest.raises(TypeMismatchError, match=message):
        ak.to_zarr(new, store, mode="a", evolve=True)
    assert files(store) == before


@ways
def test_categories_are_merged(write, store):
    ds = write(
        [categorical([1, 0], ["a", "b", "c"], "i4"), categorical([0, 1], ["d", "b"], "i4")], store
    )
    layout = ds.read().layout
    assert (layout.to_list(), layout.content.to_list()) == (list("badb"), list("abcd"))
    assert layout.index.dtype == np.int32


def test_narrow_offsets_are_widened_when_the_items_outgrow_them(store):
    many = 2**30 + 5
    batch = c.ListOffsetArray(index([0, 1, many], "i4"), c.RecordArray([], [], many))
    assert ak.to_zarr(batch, store).form.offsets == "i32"
    ds = _append_all([batch] * 2, store)
    assert ds.form.offsets == "i64"
    assert (
        ak.num(ds.read()).to_list()
        == ak.num(awkzarr.compact(store).read()).to_list()
        == [1, many - 1] * 3
    )


def test_old_parts_and_attrs_stay_as_they_are(store):
    ak.to_zarr(ak.Array([{"x": 1}], attrs={"run": 1}), store)
    before = files(part_folders(store)[0])
    ds = ak.to_zarr(ak.Array([{"x": 1.5, "y": 2}], attrs={"run": 2}), store, mode="a", evolve=True)
    assert files(part_folders(store)[0]) == before
    assert dict(ds.attrs) == {"run": 1}


def test_the_manifest_grows_by_an_entry_for_each_part(store):
    array = events(3)
    size = len(files(_append_all([array], store) and store)["zarr.json"])
    _append_all([array] * 10, store)
    # An entry, and the part's ranges, which compress well here as they are all the same.
    assert len(files(store)["zarr.json"]) - size < 10 * (80 + 20)


def test_earthquakes_in_batches_equal_the_file_loaded_whole(corpus, store):
    import json

    path = corpus / "json" / "earthquakes.json"
    rows, whole = json.loads(path.read_text())["features"], ak.from_json(path)["features"]
    ds = _append_all([ak.from_iter(rows[at : at + 100]) for at in range(0, len(rows), 100)], store)
    assert str(ds.type) == str(whole.type)
    assert plain(ds.read()) == plain(whole)


def test_a_writer_gathers_batches_and_copies_them(store):
    buffer = np.empty(1000)
    with awkzarr.Writer(store, part_bytes=100_000) as writer:
        for n in range(50):
            buffer[:] = np.arange(n * 1000, (n + 1) * 1000)
            writer.write(buffer)
        with pytest.raises(FileNotFoundError):
            awkzarr.open(store)
    assert np.array_equal(writer.dataset.to_numpy(), np.arange(50_000))
    assert 4 <= len(part_folders(store)) <= 7
    assert document(store)["commit"] == 0
    with pytest.raises(ValueError, match="closed"):
        writer.write([1])


@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_exception_in_a_writer_commits_nothing(mode, store):
    ak.to_zarr([1], store)
    before = files(store)

    def fail():
        with awkzarr.Writer(store, mode=mode, part_bytes=1) as writer:
            writer.write([2])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert files(store) == before


def test_a_writer_goes_on_after_a_refused_batch(store):
    with awkzarr.Writer(store, part_bytes=1) as writer:
        writer.write([2**53 + 1])
        for refused in (["a"], [0.5]):
            with pytest.raises(TypeMismatchError):
                writer.write(refused)
        writer.write([2])
    assert writer.dataset.read().to_list() == [2**53 + 1, 2]


def test_a_writer_with_no_batches_makes_an_empty_dataset_that_can_grow(store):
    assert str(_with_writer([], store).type) == "0 * unknown"
    assert ak.from_zarr(store).to_list() == []
    assert awkzarr.open(store).verify().parts == 0
    assert ak.to_zarr([1], store, mode="a").read().to_list() == [1]
    assert len(_with_writer([], store, mode="a")) == 1


def test_parts_from_an_executor_are_committed_in_the_given_order(store):
    array = events(1000)
    with ThreadPoolExecutor(4) as pool:
        pieces = [array[at : at + 100] for at in range(0, 1000, 100)]
        parts = list(pool.map(lambda piece: awkzarr.write_part(piece, store), pieces))
    assert_same_buffers(awkzarr.commit(store, parts).read(), array)


def test_a_part_is_committed_once_and_only_where_it_is(store, tmp_path):
    parts = [awkzarr.write_part([n], store) for n in range(2)]
    with pytest.raises(ConflictError, match="twice"):
        awkzarr.commit(store, parts * 2)
    with pytest.raises(ConflictError, match="not there"):
        awkzarr.commit(tmp_path / "other", parts)
    awkzarr.commit(store, parts)
    for mode in ("a", "w"):
        with pytest.raises(ConflictError, match="committed before"):
            awkzarr.commit(store, parts[:1], mode=mode)
    awkzarr.compact(store)
    with pytest.raises(ConflictError, match="committed before"):
        awkzarr.commit(store, parts[:1], mode="a")
    assert ak.from_zarr(store).to_list() == [0, 1]


def _named(name, pt, dtype="f4"):
    return ak.zip({"pt": np.array([pt], dtype), "eta": np.array([0], dtype)}, with_name=name)


@ways
@pytest.mark.parametrize("other", [[True], np.array([1], "M8[ns]"), np.array([5], "m8[s]")])
def test_what_is_no_number_never_becomes_a_float(write, other, tmp_path):
    with pytest.raises(TypeMismatchError):
        write([[1.5], other], tmp_path / "refused")
    ds = write([[1, "a"], other, [2.5]], tmp_path / "evolved", evolve=True)
    assert repr(ds.read().to_list()) == repr([1.0, "a", *ak.to_list(ak.Array(other)), 2.5])


@ways
def test_union_members_keep_their_names(write, store):
    batches = [
        ak.concatenate([_named("Muon", 1), _named("Electron", 2)]),
        ak.concatenate([_named("Electron", 3), _named("Muon", 4)]),
        _named("Muon", 5),
        _named("Muon", 6, "f8"),
        _named("Tau", 7),
    ]
    ds = write(batches, store, evolve=True)
    for array in (ds.read(), awkzarr.compact(store).read()):
        names = [row.layout.parameter("__record__") for row in array]
        assert names == ["Muon", "Electron", "Electron", "Muon", "Muon", "Muon", "Tau"]
        assert array.pt.to_list() == [1, 2, 3, 4, 5, 6, 7]


def test_a_row_goes_to_the_member_with_its_own_fields(store):
    wide, narrow = ak.Array([{"x": 1, "y": None}, {"x": 1, "y": 2}])[:1], ak.Array([{"x": 5}])
    batches = [ak.concatenate([wide, ["s"], narrow]), ak.concatenate([narrow, ["s"]]), narrow]
    assert _append_all(batches, store).read().to_list() == ak.concatenate(batches).to_list()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([{"x": 1, "y": None}], ak.concatenate([[{"x": 2, "y": 1}], [{"x": 3}]])),
        (ak.concatenate([[[1]], [[True]]], mergebool=False), [["a"]]),
        (_named("Muon", 1), ak.concatenate([_named("Electron", 2), _named("Muon", 3)])),
    ],
)
def test_a_new_member_needs_evolve(old, new, store):
    ak.to_zarr(old, store)
    with pytest.raises(TypeMismatchError):
        ak.to_zarr(new, store, mode="a")
    array = ak.to_zarr(new, store, mode="a", evolve=True).read()
    assert ak.is_valid(array)
    assert array.to_list() == ak.to_list(old) + ak.to_list(new)


def test_an_integer_column_without_values_joins_floats(store):
    lists = ak.Array([[1, 2]])
    ds = _append_all([lists, lists[lists > 5], [[1.5]], lists[lists > 5]], store)
    assert ds.read().to_list() == [[1, 2], [], [1.5], []]


def test_unused_categories_are_not_rounded(store):
    ak.to_zarr(categorical([0], [1, 2**53 + 1]), store)
    with pytest.raises(TypeMismatchError, match="exactly"):
        ak.to_zarr(categorical([0], [0.5]), store, mode="a")


@ways
@pytest.mark.parametrize("order", [1, -1])
def test_units_may_stand_on_the_option_or_on_the_values(write, order, store):
    batches = [ak.with_parameter(rows, "units", "GeV") for rows in ([1.5], [2.5, None])[::order]]
    ds = write(batches, store)
    assert ds.read().to_list() == [row for batch in batches for row in batch.to_list()]
    assert (ds.form.content.parameters | ds.form.parameters) == {"units": "GeV"}
    with pytest.raises(TypeMismatchError, match="units"):
        ak.to_zarr(ak.with_parameter([None, 1.0], "units", "MeV"), store, mode="a")


def test_records_are_appended_as_rows(store):
    rows = ak.Array([{"a": 1}, {"a": 2}])
    assert _append_all(rows, store).read().to_list() == rows.to_list()


@pytest.mark.parametrize("fill_value", [-1, {"m.pt": -1}])
def test_options_apply_to_columns_that_come_later(fill_value, store):
    encoding = {"m.pt": {"chunks": 10}}
    batches = [[{"m": []}], [{"m": [{"pt": 1}]}], [{"m": []}]]
    _with_writer(batches, store, fill_value=fill_value, encoding=encoding, part_bytes=1)
    ds = ak.to_zarr(batches[0], store, mode="a", encoding=encoding)
    assert ds["m", "pt"].to_numpy(pad=True).tolist() == [[-1], [1], [-1], [-1]]
    with awkzarr.Writer(store, mode="a", encoding={"m.ptt": {}}) as writer:
        with pytest.raises(KeyError, match="Did you mean"):
            writer.write(batches[1])
        assert len(writer.close()) == 4


def test_threads_share_a_writer(store):
    with awkzarr.Writer(store, part_bytes=20_000) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.write([n]), range(200)))
    assert sorted(writer.dataset.read().to_list()) == list(range(200))
