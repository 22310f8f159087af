import gzip
import json
import math
from pathlib import Path

import awkward as ak
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import awkzarr
from awkzarr._convert import FileError, json_input, json_text
from awkzarr._convert.input_file import InputSpec
from awkzarr._convert.json_input import JsonInput

ROWS = [
    {"name": "Zoë 🦊", "hits": [1.5, -2e-7], "tag": {"n": 1}},
    {"name": 'a "b"\n\u2028', "hits": [], "tag": {"n": -12345678901234567}},
]
TEXTS = {
    "in.json": json.dumps(ROWS, indent=1, ensure_ascii=False),
    "in.jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "in.geojson": json.dumps(
        {"type": "FeatureCollection", "features": ROWS}, indent=1, ensure_ascii=False
    ),
}
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.fixture
def convert(cli):
    def convert(name, data, *flags):
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        cli("convert", name, "out.zarr", "--overwrite", *flags)
        return awkzarr.from_zarr("out.zarr")

    return convert


@pytest.fixture
def refusal(cli):
    def refusal(name, data):
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        message = cli.fails("convert", name, "out.zarr")
        assert not Path("out.zarr").exists()
        return message

    return refusal


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(json_input, "BATCH_BYTES", 1)
    monkeypatch.setattr(json_text, "_READ_CHARS", 1)


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("way", SAVED)
def test_json_as_people_save_it_gives_the_same_rows(convert, name, way):
    array = convert(name, SAVED[way](TEXTS[name]))
    assert array.to_list() == ROWS
    assert str(array.type) == "2 * {name: string, hits: var * float64, tag: {n: int64}}"


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.json", '{"a": [1]}', [{"a": [1]}]),
        ("a.json", "[]", []),
        ("a.jsonl", "", []),
        ("a.jsonl", "[1, 2]\n", [[1, 2]]),
        ("a.json", '{"a": 1}\n{\n"a": 2\n}', [{"a": 1}, {"a": 2}]),
        ("a.json", "[1, 2]\n[3]\n", [[1, 2], [3]]),
        ("a.jsonl", "\ufeff1\n\ufeff2\n", [1, 2]),
        ("a.geojsons", '\x1e{"a": 1}\n\x1e{"a": 2}\n', [{"a": 1}, {"a": 2}]),
        ("a.json", '{"features": [1, 2]}', [{"features": [1, 2]}]),
        ("A.JSONL.GZ", gzip.compress(b"1\n2\n", mtime=0), [1, 2]),
    ],
)
def test_the_rows_are_the_items_or_the_values(convert, name, text, rows):
    assert convert(name, text).to_list() == rows


def test_a_collection_keeps_its_other_keys_as_attrs_in_any_order(convert):
    others = {"bbox": [0, 1.5], "type": "FeatureCollection", "crs": {"name": "WGS 84"}}
    array = convert("a.json", json.dumps({"features": ROWS, **others, "@context": "c"}))
    assert array.to_list() == ROWS
    assert dict(array.attrs) == {**others, "geojson:@context": "c"}


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([2**63 - 1, -(2**63)], "int64"),
        ([1, 2**64 - 1], "uint64"),
        ([1, 0.5, 2**60], "float64"),
        ([1, 10**20], "float64"),
        ([True, 1], "union[bool, int64]"),
        (["a", None, [2], 1.5], "union[?float64, ?string, option[var * int64]]"),
        ([[], [None]], "var * ?unknown"),
        ([{}, {}], "{}"),
    ],
)
def test_the_type_holds_every_value_exactly(convert, tiny_batches, rows, kind):
    array = convert("a.json", json.dumps(rows))
    assert str(array.type.content) == kind
    assert array.to_list() == rows


def test_a_long_string_is_read_wherever_the_text_is_cut(convert, tiny_batches):
    rows = ["x" * length + '"\\' * 40 for length in range(20, 28)]
    assert convert("a.json", json.dumps(rows)).to_list() == rows


def test_odd_keys_stay_apart(convert):
    rows = [{"a\0b": 1, "a\0c": 2, "": 3, "a.b": 4}]
    assert convert("a.json", json.dumps(rows)).to_list() == rows


def test_nan_infinity_and_negative_zero_are_kept(convert):
    nan, low, zero = convert("a.jsonl", "NaN\n-Infinity\n-0.0").to_list()
    assert math.isnan(nan)
    assert (low, math.copysign(1, zero)) == (-math.inf, -1)


def test_a_missing_key_is_none_wherever_the_batches_are_cut(convert, tiny_batches):
    array = convert("a.jsonl", '{"a": 1}\n{"a": 2.5, "b": [{"c": 1}, {}]}\n{}')
    assert array.to_list() == [
        {"a": 1, "b": None},
        {"a": 2.5, "b": [{"c": 1}, {"c": None}]},
        {"a": None, "b": None},
    ]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b'{"a": 1', "not valid JSON"),
        (b'{"a": 1,}', "no comma before }"),
        (b"// a note", "no comments"),
        (b"```json", 'at "```json"'),
        (b'{"a": 1, "a": 2}', 'the key "a" twice'),
        (b'{"a": 9007199254740993}', '9007199254740993 at "a" would be rounded'),
        (b'{"b": 18446744073709551617}', "would be rounded"),
        (b'{"b": 1' + b"0" * 400 + b"}", "would be rounded"),
        (b'{"a": 1e999}', "outside the range"),
        (b'{"a": 1e-999}', "outside the range"),
        (b"1" * 5000, "too many digits"),
        (b'{"a": "caf\xe9"}', "save it as UTF-8"),
        (b'{"caf\xe9": 1}', "save it as UTF-8"),
        (b'{"a": "\\ud800"}', "not valid Unicode"),
        (b"[" * 100 + b"]" * 100, "nested"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_line_is_named_by_number(refusal, bad, words):
    message = refusal("a.jsonl", b'{"a": 0.5}\r\n\r\n' + bad + b'\r\n{"a": 0.5}\r\n')
    assert "a.jsonl, line 3" in message
    assert words in message


@pytest.mark.parametrize(
    "text", ['[\n{"a": 1},\n{"a": tru}\n]', "[1,\n  2\n  3]", "[1,\n2", '[1,\n"a\nb"]', "[1] 2"]
)
def test_a_broken_document_is_named_where_python_names_it(refusal, tiny_batches, text):
    with pytest.raises(json.JSONDecodeError) as caught:
        json.loads(text)
    assert f"line {caught.value.lineno}, column {caught.value.colno}:" in refusal("a.json", text)


def test_other_unusable_files_say_why(refusal):
    assert "line 3, column 1: not valid JSON: it allows no comma" in refusal("a.json", "[\n1,\n]")
    assert "empty" in refusal("a.json", " \n")
    assert "gzip" in refusal("a.jsonl.gz", gzip.compress(b"1\n" * 100)[:-9])
    assert "UTF-16" in refusal("a.json", "[1, 2]".encode("utf-16")[:-1])
    assert "as json, not jsonl" in refusal("a.jsonl", TEXTS["in.json"])
    assert "different keys" in refusal("a.json", json.dumps([{k: 1} for k in range(10_001)]))


def test_a_whole_array_on_one_line_of_jsonl_draws_a_warning(cli):
    Path("a.jsonl").write_text(json.dumps(ROWS))
    result = cli.run("convert", "a.jsonl", "out.zarr")
    assert "becomes one row" in result.err
    assert awkzarr.from_zarr("out.zarr").to_list() == [ROWS]


def test_a_column_that_is_left_out_need_not_be_storable(convert):
    text = '{"a": 1, "id": 0.5}\n{"a": 2, "id": 9007199254740993}'
    assert convert("a.jsonl", text, "--columns", "a").to_list() == [{"a": 1}, {"a": 2}]


def test_a_file_that_changes_between_the_two_readings_is_refused(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text("1\n")
    source = JsonInput(InputSpec(str(path)), lines=True)
    path.write_text("1.5\n")
    with pytest.raises(FileError, match="changed while"):
        list(source.batches())


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False)
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(rows=st.lists(VALUES, max_size=6), indent=st.sampled_from([None, 1]))
def test_any_json_gives_one_form_and_its_values_wherever_it_is_cut(tmp_path_factory, rows, indent):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(rows, indent=indent))
    [whole] = JsonInput(InputSpec(str(path)), lines=False).batches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_input, "BATCH_BYTES", 1)
        patch.setattr(json_text, "_READ_CHARS", 1)
        pieces = list(JsonInput(InputSpec(str(path)), lines=False).batches())
    assert ak.validity_error(whole) == ""
    assert without_nulls(whole.to_list()) == without_nulls(rows)
    assert len(pieces) == max(len(rows), 1)
    assert [row for piece in pieces for row in piece.to_list()] == whole.to_list()
    assert all(piece.layout.form.to_dict() == whole.layout.form.to_dict() for piece in pieces)
