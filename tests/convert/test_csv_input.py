"""CSV and TSV as inputs: files as people save them, and values that a reader could change."""

import csv
import gzip
import os
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._convert import csv_input, csv_text

CLEAN = "id,name,x,day\n007,Zoë,2.5,2024-03-04\n#12,NO,-1,2024-03-05\n3,NA,,2024-03-06\n"
ROWS = [
    {"id": "007", "name": "Zoë", "x": 2.5, "day": date(2024, 3, 4)},
    {"id": "#12", "name": "NO", "x": -1.0, "day": date(2024, 3, 5)},
    {"id": "3", "name": "NA", "x": None, "day": date(2024, 3, 6)},
]


def save(text, name="a.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="a.csv", **options):
    return awkzarr.convert(save(text, name), "out.zarr", overwrite=True, **options).dataset.read()


def column(*cells, **options):
    return read("n,x\n" + "".join(f"1,{cell}\n" for cell in cells), **options).x


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "title": "Birds\n" + CLEAN,
    "title with a comma": "Birds, by day\n\n" + CLEAN,
    "title from a spreadsheet": "Birds,,,\n,,,\n" + CLEAN,
    "comments above": "# Birds\n# north, south\n# east, west\n" + CLEAN,
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n"),
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "CRLF": ("Birds\n\n" + CLEAN).replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2),
    "no last newline": CLEAN.rstrip(),
    "delimiters at the ends": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_rows_of_a_clean_one(way):
    rows = read(SAVED[way])
    assert rows.to_list() == ROWS
    assert str(rows.type) == "3 * {id: string, name: string, x: ?float64, day: datetime64[D]}"


def test_quotes_hold_newlines_delimiters_and_the_empty_text():
    rows = read('"a\nb",n\r\n"x\r\ny, ""z""",1\r\n"",2\r\n,3\r\nc:\\,4\r\n', "a.csv.gz")
    assert rows["a\nb"].to_list() == ['x\r\ny, "z"', "", None, "c:\\"]


def test_what_is_passed_over_is_named(cli):
    out = cli("convert", save("Birds,,,\n" + CLEAN + ",,,\n"), "out.zarr")
    assert 'Lines above the header not copied from a.csv: "Birds".' in out
    assert "Empty rows not copied" in out


def test_an_encoding_other_than_unicode_must_be_named(cli):
    save((CLEAN + "4,€,1,2024-01-01\n").encode("cp1252"))
    assert "line 2 is not UTF-8" in (line := cli.fails("convert", "a.csv", "out.zarr"))
    assert "--encoding cp1252" in line
    cli("convert", "a.csv", "out.zarr", "--encoding", "cp1252")
    assert awkzarr.from_zarr("out.zarr").name.to_list() == ["Zoë", "NO", "NA", "€"]


def test_headers():
    assert (read("a,b").fields, len(read("a,b\n"))) == (["a", "b"], 0)
    with pytest.warns(UserWarning, match="a#2"):
        rows = read(',a,a,A,"x\'); --"\n0,1,2,3,4\n')
    assert rows.to_list() == [{"column0": 0, "a": 1, "a#2": 2, "A": 3, "x'); --": 4}]
    assert read("1,2\n3,4\n", header_line=0).column1.to_list() == [2, 4]
    assert read("a,b\nc,d\n\nid,2020\nx,1\n", header_line=4).to_list() == [{"id": "x", "2020": 1}]
    assert read("a b\n1 2\n", delimiter=" ").to_list() == [{"a": 1, "b": 2}]
    assert read("x\n1\n\n2\n").x.to_list() == [1, 2]
    assert read("x\nAnn\nLi, Wei\n", delimiter="tab").x.to_list() == ["Ann", "Li, Wei"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 fields"),
        ("a,b\n1,2\n3,4,5\n", "line 3 has 3 fields"),
        ("a,b\nc,d\ne,f,g\n", "line 3 has 3 fields"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 fields"),
        ("a;b;c\n1;2;3\n4;5\n6;7;8\n", "line 3 has 2 fields"),
        ('Birds\n\na,b\n"x\ny",2\n\n3\n', "line 7 has 1 field"),
        ("a,b\n" + "1,2\n" * 5000 + "3", "line 5002 has 1 field"),
        ("a,b\n1,2\n3,4\nc,d,e\n5,6,7\n8,9,0\n1,2,3\n", "line 4 has 3 fields"),
        ('a,b\n1,"x\n2,y\n', "line 2 has a quote"),
        ('a,b\n1,"x\n2,"y"\n', "line 2 has a quote"),
        ('a;b\n1;"x\n2;y\n', "line 2 has a quote"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
        ("x\nAnn\nLi, Wei\nNg, Bo\n", "--delimiter"),
        ("gull,1.5\ntern,2\n", "--header-line 1"),
        ("Site,north,,\na,b,c,d\n1,2,3,4\n", "--header-line 2"),
        ("\n", "is empty"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 50_000)[:-12], "cut short"),
    ],
    ids=range(17),
)
def test_a_bad_line_is_an_error_and_never_a_dropped_row(cli, text, words):
    assert words in cli.fails("convert", save(text), "out.zarr")
    assert os.listdir() == ["a.csv"]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", " -2 ", "+3"], "int64", [1, -2, 3]),
        ([2**53 + 1, -(2**63)], "int64", [2**53 + 1, -(2**63)]),
        ([2**64 - 1, 0], "uint64", [2**64 - 1, 0]),
        (["1", "NA", "null", '""', "#N/A"], "?int64", [1, None, None, None, None]),
        (["1", "1e3", "-inf", ".5"], "float64", [1, 1000, -np.inf, 0.5]),
        (["TRUE", "false"], "bool", [True, False]),
        (["", ""], "?unknown", [None, None]),
        *(
            (cells, "string", cells)
            for cells in [
                ["007", "1"],
                ["0.5", "-01.5"],
                ["1"] * 20 + ["00"],
                ["0x1F", "1"],
                ["+4930123456"],
                [str(2**64), "1"],
                [str(2**63), "-1"],
                [str(2**53 + 1), "0.5"],
                ["NA", "ZA"],
                ["NO", "YES"],
            ]
        ),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_column_has_a_type_that_changes_no_value(cells, kind, values):
    found = column(*cells)
    assert (str(found.type.content), found.to_list()) == (kind, values)


def test_iso_times():
    naive = column("2024-03-04T10:00:00", "2024-03-04 10:00:00.123456789", "2024-03-04")
    expected = ["2024-03-04T10", "2024-03-04T10:00:00.123456789", "2024-03-04"]
    assert (ak.to_numpy(naive) == np.array(expected, "M8[ns]")).all()
    column("2024-03-04T10:00:00Z", "2024-03-04T10:00:00+01:00")
    zoned = awkzarr.open("out.zarr").to_pandas().x.tolist()
    assert zoned == [datetime(2024, 3, 4, hour, tzinfo=UTC) for hour in (10, 9)]


@pytest.mark.parametrize(
    ("cells", "named", "options", "values"),
    [
        (["03/04/2024"], "types=", {"types": {"x": "%d/%m/%Y"}}, [date(2024, 4, 3)]),
        (["3/4/24 1:05"], "types=", {"types": "x=%m/%d/%y %H:%M"}, [datetime(2024, 3, 4, 1, 5)]),
        (['"1,500"', "2"], "decimal=", {"decimal": "."}, [1500, 2]),
        (['"1,500"', '"1.000,5"'], "decimal=", {"decimal": ","}, [1.5, 1000.5]),
        (["2024-03-04T10:00Z", "2024-03-04T10:00"], "zone", None, None),
        (["1e999", "1"], "types=", None, None),
        (["1e-999", "1"], "types=", None, None),
        (["1", "2", "oops"], "types=", None, None),
    ],
)
def test_what_is_ambiguous_stays_text_until_an_option_settles_it(cells, named, options, values):
    with pytest.warns(UserWarning, match=f'"x" stays text.*{named}'):
        assert column(*cells).to_list() == [cell.strip('"') for cell in cells]
    if options:
        assert column(*cells, **options).to_list() == values


@pytest.mark.filterwarnings("ignore:the column")
def test_a_point_before_three_digits_is_a_decimal_mark_only_if_nothing_speaks_against_it():
    assert read("a;b\n1.500;1\n2.5;1\n").a.to_list() == [1.5, 2.5]
    assert read("a;b\n1,500;1\n2,5;1\n").a.to_list() == [1.5, 2.5]
    assert read("id;n;day\na;1.500;24.12\nb;950;25.12\n").n.to_list() == ["1.500", "950"]
    assert read("a;b\n1,500;2,5\n").a.to_list() == ["1,500"]
    assert read("Title\na;b\n" + "1,5;2,5\n" * 50).b.to_list() == [2.5] * 50
    assert read("a\tb\n1.500\t2\n").a.to_list() == [1.5]
    for text in ("a;b\n1.500;2\n", "a;b\n1.500;2,5\n", "a\tb\n1.500\t1.234,5\n"):
        assert read(text).a.to_list() == ["1.500"]
    assert read("a\tb\n1,2\t3\n").a.to_list() == ["1,2"]


def test_stated_types(cli):
    save("a,b,c,d,t\n007,1,0.1,12345678901234567890.12,4.3.2024 10:00 +0100\n")
    types = ["a=int", "b=text", "c=float32", "d=decimal(22,2)", "t=%d.%m.%Y %H:%M %z"]
    cli("convert", "a.csv", "out.zarr", *(f"--types={one}" for one in types))
    [row] = awkzarr.open("out.zarr").to_pandas().values.tolist()
    exact = Decimal("12345678901234567890.12")
    assert row == [7, "1", np.float32(0.1), exact, datetime(2024, 3, 4, 9, tzinfo=UTC)]
    assert 'float64 not copied from a.csv: "0.12345678901234567891"' in cli(
        "convert", save("x\n0.12345678901234567891\n"), "b.zarr"
    )
    save("x\n28/02/2024\n\n30/02/2024\n")
    assert 'line 4 has "30/02/2024"' in cli.fails("convert", "a.csv", "c", "--types", "x=%d/%m/%Y")
    assert column("4 Mar '24", types={"x": "%d %b '%y"}).to_list() == [date(2024, 3, 4)]
    assert "%Q" in cli.fails("convert", "a.csv", "c", "--types", "x=%Q", status=2)
    assert "is not a type" in cli.fails("convert", "a.csv", "c", "--types", "x=str!", status=2)
    assert 'no column "y"' in cli.fails("convert", "a.csv", "c", "--types", "y=int")


@pytest.mark.parametrize(
    ("last", "kind", "value"),
    [("2.5", "float64", 2.5), ("007", "string", "007"), ("", "?int64", None)],
)
@pytest.mark.filterwarnings("ignore:the column")
def test_a_late_cell_changes_the_type_of_the_whole_column(monkeypatch, last, kind, value):
    monkeypatch.setattr(csv_input, "_BATCH_BYTES", 20_000)
    found = column(*[1] * 3000, last)
    assert (str(found.type), found[-1]) == (f"3001 * {kind}", value)


@pytest.mark.filterwarnings("ignore:the column")
def test_a_filter_and_an_empty_start_wait_for_late_cells(monkeypatch):
    monkeypatch.setattr(csv_input, "_BATCH_BYTES", 20_000)
    assert column(*[1] * 3000, "A7", where="x == 'A7'").to_list() == ["A7"]
    assert column(*[""] * 3000, 4, where="x > 3").to_list() == [4]


def test_a_late_change_of_line_endings_repeats_no_row(monkeypatch):
    monkeypatch.setattr(csv_input, "_BATCH_BYTES", 2**20)
    lines = [f"{n},{'x' * 1000}\n" for n in range(20_000)]
    rows = read("n,x\n" + "".join(lines) + "20000,y\r\n20001,z\n", columns="n")
    assert np.array_equal(rows.n, np.arange(20_002))


DAYS = [
    "id,x,note,t\n007,1.5,,2024-01-01T10:00:00\n",
    "id,x,note,t\n123,2,,2024-01-02\n",
    "t,id,x,note\n,1e3,,calm\n",
    "id,x,note,t\n5,NA,12,2024-01-04T00:00:00\n",
]
ALL_DAYS = {
    "id": ["007", "123", "1e3", "5"],
    "x": [1.5, 2, None, None],
    "note": [None, None, "calm", "12"],
    "t": [datetime(2024, 1, 1, 10), datetime(2024, 1, 2), None, datetime(2024, 1, 4)],
}


def test_days_keep_their_values_when_appended_or_converted_together():
    names = [save(text, f"day{n}.csv") for n, text in enumerate(DAYS)]
    for name in names:
        daily = awkzarr.convert(name, "daily.zarr", append=True).dataset.read()
    together = awkzarr.convert("day*.csv", "all.zarr").dataset.read()
    backwards = awkzarr.convert(names[::-1], "back.zarr").dataset.read()[::-1]
    for rows in (daily, together, backwards):
        assert {name: rows[name].to_list() for name in rows.fields} == ALL_DAYS


def test_a_dataset_keeps_its_narrow_types_unless_a_value_needs_more():
    first = {"n": np.array([1], "i2"), "x": np.array([1], "f4"), "t": np.array([0], "M8[s]")}
    awkzarr.to_zarr(ak.Array(first | {"c": ak.str.to_categorical(["a"])}), "out.zarr")
    before = awkzarr.open("out.zarr").type.content
    same = awkzarr.convert(save("n,x,t,c\n3.0,0.1,2024-01-01,7\n"), "out.zarr", append=True)
    assert same.dataset.type.content == before
    save("n,x,t,c\n70000,0.123456789012,2024-01-01T10:00:00.5,a\n")
    last = awkzarr.convert("a.csv", "out.zarr", append=True).dataset.read()[-1].to_list()
    moment = datetime(2024, 1, 1, 10, 0, 0, 500_000)
    assert last == {"n": 70000, "x": 0.123456789012, "t": moment, "c": "a"}


def test_a_value_that_the_dataset_would_change_is_refused_with_its_line(cli):
    cli("convert", save("id,x\n123,1\n"), "out.zarr")
    line = cli.fails("convert", save("id,x\n5,1\n007,2\n"), "out.zarr", "--append")
    assert 'a.csv: line 3 has "007"' in line
    assert "--types 'id=text'" in line
    cli("convert", "a.csv", "out.zarr", "--append", "--types", "id=int")
    assert awkzarr.from_zarr("out.zarr").id.to_list() == [123, 5, 7]


def test_a_csv_file_updates_by_key(cli):
    rows = {"id": ["007", "12"], "w": np.array([1, 2], "f4"), "note": ["a", "b"]}
    awkzarr.to_zarr(ak.Array(rows), "out.zarr")
    save("id,w,note\n12,0.123456789012,5\n")
    assert "updated 1 row" in cli("convert", "a.csv", "out.zarr", "--update-on", "id")
    found = awkzarr.from_zarr("out.zarr")[1].to_list()
    assert found == {"id": "12", "w": np.float32(0.123456789012), "note": "5"}


@pytest.mark.skipif(os.name == "nt", reason="Windows allows few such names")
@pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "a?.csv", "b\\c[1].csv", "it's.csv"])
def test_a_path_is_only_a_path(name):
    os.mkdir("year=2020")
    save("x\n2\n", "year=2020/a1.csv")
    assert read("x\n1\n", f"year=2020/{name}").to_list() == [{"x": 1}]


def test_duckdb_may_not_fetch_extensions():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert csv_text.connect().execute(query).fetchall() == [("false",)] * 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("AWKZARR_EXAMPLES", 12))))
def test_random_text_reads_as_the_csv_module_wrote_it(seed):
    draw = random.Random(seed)
    delimiter, ending = draw.choice(",;\t"), draw.choice(["\n", "\r\n"])
    rows = [
        {"n": n} | {k: "x" + "".join(draw.choices("a ,;|\t\n\"'\\#é1", k=4)) for k in "ab"}
        for n in range(draw.randint(1, 30))
    ]
    with open("a.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["a", "n", "b"], delimiter=delimiter, lineterminator=ending)
        writer.writeheader()
        writer.writerows(rows)
    assert awkzarr.convert("a.csv", "out.zarr").dataset.read().to_list() == rows
