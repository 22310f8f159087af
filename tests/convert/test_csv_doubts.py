"""CSV files that could be read in two ways: each is refused, with advice that works."""

import os
from datetime import date, datetime, time
from pathlib import Path

import awkward as ak
import pytest

import awkzarr
from awkzarr._convert import csv_input

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GROUP = {"group_by": "id", "into": "obs"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="a.csv", **options):
    Path(name).write_bytes(text.encode())
    options["overwrite"] = not options.get("append")
    return awkzarr.convert(name, "out.zarr", **options).dataset.read()


def refusal(text, name="a.csv", **options):
    with pytest.raises(ValueError) as caught:  # noqa: PT011
        read(text, name, **options)
    assert options.get("append") or not os.path.exists("out.zarr")
    return str(caught.value)


def values(rows):
    return [list(row.values()) for row in rows.to_list()]


@pytest.mark.parametrize(
    ("text", "options", "delimiter", "last"),
    [
        ("site;T, °C;Depth, m\r\nA;12,5;1,25\r\nB;13,1;2,75\r\n", {}, ";", ["B", 13.1, 2.75]),
        ("site;T, °C\n" + "A;12,5\n" * 5000, {}, ";", ["A", 12.5]),
        ("site\tT, °C\nA\t12,5\n", {"decimal": ","}, "tab", ["A", 12.5]),
        ("A;12,5\nB;13,1\n", {"header_line": 0}, ";", ["B", 13.1]),
    ],
    ids=range(4),
)
def test_two_delimiters_that_both_fit(text, options, delimiter, last):
    assert f'delimiter="{delimiter}"' in refusal(text, **options)
    assert values(read(text, delimiter=delimiter, **options))[-1] == last


def test_a_delimiter_in_quotes_or_only_in_rows_raises_no_doubt():
    assert values(read('id,"a;b"\n1,"x;y"\n')) == [[1, "x;y"]]
    assert values(read("id,tags\n1,x;y\n2,y;z\n")) == [[1, "x;y"], [2, "y;z"]]


@pytest.mark.parametrize(
    ("above", "line"),
    [
        ("Site:,Lake,\nObserver:,Ann,\n,,\n", 4),
        ("Site,Lake,north\nYear,2024,May\n\n", 4),
        ("Survey of birds, north site, May\n\n", 3),
        ("Site,Lake,north\nYear,2024,May\n", 3),
        ("Survey of birds, north site, May\n", 2),
        ("# a, b, c\n", 2),
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_a_title_as_wide_as_the_table(above, line, delimiter):
    text = f"{above}id,x,y\na,1,2\n".replace(",", delimiter)
    assert f"header_line={line}" in refusal(text)
    assert read(text, header_line=line).to_list() == [{"id": "a", "x": 1, "y": 2}]


@pytest.mark.parametrize("above", ["Birds, north\n\n", "# a, b\n"])
def test_a_title_above_a_table_of_text(above):
    assert "a row, the header or units" in refusal(f"{above}id,kind\na,gull\nb,tern\n")


@pytest.mark.parametrize("first", ["NA", "", "TRUE", "NaN"])
def test_a_first_row_without_a_number_is_no_header(first):
    text = f"kite,north,{first}\nstork,south,{'false' if first == 'TRUE' else 1.5}\n"
    assert "header_line=0" in refusal(text)
    assert read(text, header_line=0).column0.to_list() == ["kite", "stork"]


@pytest.mark.parametrize("rows", [('"A"', "NA"), ('"1"', "2"), ('"A"', '"n.d."')])
def test_a_header_that_is_one_name_short(rows):
    text = '"site"\t"x"\n{}\t"north"\t{}\n"B"\t"south"\t1.5\n'.format(*rows)
    message = refusal(text, "a.tsv")
    assert "col.names=NA" in message
    assert "header_line=2" not in message
    assert read(text, "a.tsv", header_line=0, data_line=2, types="*=text").column1.to_list() == [
        "north",
        "south",
    ]


def test_a_remark_in_a_row_is_kept():
    first, later = "id,x\na,n.d.\nb,1\n", "id,x,y\na,1,1\nb,n.d.,n.d.\nc,1,1\n"
    assert "For a row, give header_line=1" in refusal(first)
    assert read(first, header_line=1, types="x=text").x.to_list() == ["n.d.", "1"]
    assert read(later, types="x,y=text").y.to_list() == ["1", "n.d.", "1"]


def test_units_below_the_header(cli):
    text = "id,T,RH\n,degC,%\na,1.5,80\n"
    assert "data_line=3" in refusal(text)
    with pytest.warns(UserWarning, match="stays text.*data_line=3"):
        read(text, header_line=1)
    assert "data_line=3" in refusal(text, header_line=1, types="T=float", append=True)
    assert '"degC,%"' in cli("convert", "a.csv", "b", "--data-line", "3")
    assert awkzarr.from_zarr("b").to_list() == [{"id": "a", "T": 1.5, "RH": 80}]
    assert "below the header" in refusal(text, data_line=1, append=True)


@pytest.mark.parametrize("last", ['"","","Avg"', '"","",""', "a note", '"a\nb",,', " ", ""])
def test_a_loggers_file_with_several_lines_above_its_rows(last):
    above = f'"TOA5","Lake","CR1000","1234"\r\n"t","n","T"\r\n"TS","RN","degC"\r\n{last}\r\n'
    text = above + '"2024-01-01 10:00:00",0,1.5\r\n"2024-01-01 11:00:00",1,2\r\n'
    rows = read(text, header_line=2, data_line=above.count("\n") + 1)
    assert values(rows) == [[datetime(2024, 1, 1, 10), 0, 1.5], [datetime(2024, 1, 1, 11), 1, 2]]


def test_a_year_needs_the_digits_of_its_format():
    text = "d\n04/04/2024\n04/04/24\n"
    assert 'line 3 has "04/04/24"' in refusal(text, types="d=%d/%m/%Y")
    assert read("d\n04/04/0024\n", types="d=%d/%m/%Y").d.to_list() == [date(24, 4, 4)]


@pytest.mark.parametrize(
    ("cell", "form", "moment"),
    [
        ("01/02/24 10:00:00 PM", "%d/%m/%y %I:%M:%S %p", datetime(2024, 2, 1, 22)),
        ("1.2.2024 9:05", "%d.%m.%Y %H:%M", datetime(2024, 2, 1, 9, 5)),
        ("1-Feb-2024", "%d-%b-%Y", date(2024, 2, 1)),
        ("1/2/2024 9:05 +0100", "%d/%m/%Y %H:%M %z", datetime(2024, 2, 1, 8, 5)),
    ],
)
def test_the_suggested_format_reads_the_cell(cell, form, moment):
    with pytest.warns(UserWarning, match=f'"{form}"'):
        read(f"n,d\n1,{cell}\n")
    assert read(f"n,d\n1,{cell}\n", types={"d": form}).d.to_list() == [moment]


@pytest.mark.parametrize(
    ("form", "words"), [("%Y %H %Z", "several zones"), ("%s", "int or float"), ("%d/%m", "no year")]
)
def test_a_format_that_would_give_wrong_times(form, words):
    assert words in refusal("d\n1\n", types={"d": form})


@pytest.mark.parametrize(("cell", "kind"), [("9:00", "time-of-day"), ("9:00 AM", "%I:%M %p")])
def test_times_of_day(cell, kind):
    read(f"n,t\n1,{cell}\n", types={"t": kind})
    assert awkzarr.open("out.zarr").to_pandas().t.tolist() == [time(9)]


@pytest.mark.parametrize("keys", [["1.1", "1.10"], ["100", "10E1", "1E2"]])
def test_keys_that_are_equal_as_floats_stay_apart(keys):
    text = "id,x\n" + "".join(f"{key},1\n" for key in keys)
    assert read(text, **GROUP).id.to_list() == keys
    assert read(text, **GROUP, types="id=float").id.to_list() == [float(keys[0])]
    assert ak.num(read(text, **GROUP, append=True).obs).to_list() == [2 * len(keys)]


def test_a_key_of_integers_takes_no_float():
    read("id,x\n100,1\n", **GROUP)
    assert 'line 2 has "1E2"' in refusal("id,x\n1E2,2\n", **GROUP, append=True)


def test_the_decimal_mark_is_advised_only_where_it_could_help():
    assert "decimal=" not in refusal("a;x\n1;1.5\n", types="x=int")
    assert "decimal=" in refusal("a;x\n1;1.500\n", types="x=int")
    assert read("a;x\n1;1.500\n", types="x=int", decimal=",").x.to_list() == [1500]


def test_an_empty_key_is_named_by_its_line():
    assert "a.csv: line 4 has no value" in refusal("id,x\na,1\n\n,2\n", **GROUP)
    assert "a.csv: line 3 has no value" in refusal("id,x\n1,1\nNA,2\n", **GROUP)
    assert read("id,x\n1,1\n,2\n", **GROUP, where="x < 2").id.to_list() == [1]


@pytest.mark.parametrize("cell", ["007", "01.10", "+4915112345678"])
@pytest.mark.parametrize("kind", ["float", "decimal(20,2)"])
def test_a_code_is_not_appended_to_numbers(cell, kind):
    read("x\n1.5\n", types={"x": kind})
    assert f'line 2 has "{cell}"' in refusal(f"x\n{cell}\n", append=True)


def test_a_column_of_nothing_but_na_needs_a_type():
    text = "id,x,y\n1,NA,NULL\n"
    assert 'types={"x,y": "float"}' in refusal(text)
    assert read(text, columns="id").to_list() == [{"id": 1}]
    assert values(read(text, types={"x,y": "text"})) == [[1, "NA", "NULL"]]
    read(text, types={"x,y": "float"})
    read(text, append=True)
    assert read("id,x,y\n2,5.5,\n", append=True).x.to_list() == [None, None, 5.5]
    read("id,x\n1, \n")
    assert read("id,x\n2,5.5\n", append=True).x.to_list() == [None, 5.5]


@pytest.mark.parametrize(
    ("late", "early", "kind", "words"),
    [
        ("10:00", "9:00", "time-of-day", "time-of-day"),
        ("03/04/2024", "04/03/2024", "%d/%m/%Y", "%d/%m/%Y"),
        ("Apr 3 2024", "Mar 4 2024", "%b %d %Y", "type or format"),
        ("010", "09", "int", "type or format"),
    ],
)
def test_times_and_numbers_are_not_sorted_as_text(late, early, kind, words):
    text, options = f"id,t,x\na,{late},2\na,{early},1\n", GROUP | {"order_by": "t"}
    assert words in refusal(text, **options)
    assert read(text, **options, types={"t": kind}).obs.x.to_list() == [[1, 2]]
    assert read(text, **options, types="t=text").obs.x.to_list() == [[2, 1]]
    assert read("id,t\na,b2\na,a1\n", **options).obs.t.to_list() == [["a1", "b2"]]


def test_a_warning_names_the_cell_at_fault(monkeypatch):
    with pytest.warns(UserWarning, match='"1.5" is no number with decimal=","'):
        read("id;x\na;1,5\nb;1.5\n", decimal=",")
    monkeypatch.setattr(csv_input, "_BATCH_BYTES", 20_000)
    assert read("x\n" + "1\n" * 3000 + "007\n").x[-1] == "007"
    with pytest.warns(UserWarning, match='"oops" is no number'):
        read("x\n" + "1\n" * 3000 + "oops\n")


def test_a_byte_order_mark_overrules_the_encoding():
    assert read("\ufeffid,x\né,1\n", encoding="cp1252").to_list() == [{"id": "é", "x": 1}]


def test_a_txt_file_names_the_format_to_give():
    assert 'input_format="tsv"' in refusal("a\tb\n1\t2\n", "a.txt")
    assert read("a\tb\n1\t2\n", "a.txt", input_format="tsv").to_list() == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_stray_quotes_swallow_no_rows(name, delimiter, ending):
    rows = [["a", "Bonn", "p"], ["b", '"', "q"], *[["k", "x", "y"]] * 300, ["c", '6"', "r"]]
    text = "".join(delimiter.join(row) + ending for row in [["id", "site", "v"], *rows])
    assert "quote on line 3" in refusal(text, name)
    assert values(read(text, name, quotes=False)) == rows
    assert read(text, name, quotes=True).id.to_list() == ["a", "b"]


def test_one_stray_quote_can_be_read_as_a_character():
    text = 'id\tsize\na\t"5 inch\nb\tx\n'
    assert "quotes=False" in refusal(text, "a.tsv")
    assert read(text, "a.tsv", quotes=False)["size"].to_list() == ['"5 inch', "x"]


def test_a_cell_of_several_lines_is_no_doubt_if_any_line_is_no_row():
    text = 'id,text\n1,"a\nb, c"\n2,"d, e"\n'
    assert read(text).text.to_list() == ["a\nb, c", "d, e"]


def test_remarks_among_numbers_do_not_hide_the_header_below_a_block():
    rows = "".join(f"s{i},{i if i % 4 else '<0.1'}\n" for i in range(20))
    text = f"Instrument,XR\nOperator,Bob\n\nsample,conc\n{rows}"
    assert "header_line=4" in refusal(text)
    assert len(read(text, header_line=4, types={"conc": "text"})) == 20


def test_a_bad_date_draws_no_advice_on_decimals():
    assert "decimal" not in refusal("t,v\n31.02.2024,1\n", types={"t": "%d.%m.%Y"})
