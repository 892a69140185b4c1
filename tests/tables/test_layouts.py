"""Files in the layouts that instruments and agencies write."""

import io

import numpy as np
import openpyxl
import polars as pl
import pytest

from vgp.errors import InputError
from vgp.tables import Encoding, ReadOptions, prepare, read_table, reading

NAN = np.nan
VALUES = [[1.5, 20.25], [2.5, 31.75], [4.5, 12.25], [7.5, 43.75]]
ALIGNED = "".join(f"{t:10.2f}{y:12.2f}\n" for t, y in VALUES)
TABS, COMMAS = ("".join(f"{t}{separator}{y}\n" for t, y in VALUES) for separator in "\t,")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, keep_blank_rows=False, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "data", ReadOptions(**options), keep_blank_rows)

    return read_content


def get_values(table):
    return np.transpose([column.numbers() for column in table.columns])


def build_column_file(name, cells):
    return f"{name}\ty\n" + "".join(f"{cell}\t{index}.5\n" for index, cell in enumerate(cells))


LAYOUTS = {
    "label before the names": (f"Data:  t   y\n{ALIGNED}", ["t", "y"]),
    "section marker before the names": (
        f"~W\n NULL.  -999.25 : NULL VALUE\n~A     t           y\n{ALIGNED}",
        ["t", "y"],
    ),
    "names with spaces": (f"# Survey\n# run time  water level\n{ALIGNED}", ["run time", "water level"]),
    "keys above the names": (f"Scale:,1\nCurrency:,NA\nSource:,H15/A\nt,y\n{COMMAS}", ["t", "y"]),
    "commented units": (f"#t y\n#yr degC\n{ALIGNED}", ["t", "y"]),
    "names between bars": (f"|    t    |     y    |\n| double  |  double  |\n{ALIGNED}", ["t", "y"]),
    "plot directives": (f'# made on day  3\n@ title "A"\n@TYPE xy\n{ALIGNED}', ["x1", "x2"]),
    "assignments and an end marker": (f"# count = 4\n# kind = ascii\n*END*\n{ALIGNED}", ["x1", "x2"]),
    "prose with commas": (
        "Lamp: halogen, frosted, 2\nRest: 20, 40, 80\nGain: 1, 10, 100\n\nt y\n" + ALIGNED,
        ["t", "y"],
    ),
    "fitted parameters above": (
        f"Model:  two parameters\n\n   Start   Value   Error\nb1 =  500  238.9  2.7\nb2 =  0.1  0.55  0.07\n"
        f"Sum of squares:  0.12\n\nData:  t   y\n{ALIGNED}",
        ["t", "y"],
    ),
    "log with a timing table": (
        f"run 550\nt y\n{ALIGNED}Loop time of 0.61 on 4 procs\n\nPart | min | max\nPair | 0.3 | 0.4\n",
        ["t", "y"],
    ),
    "logger identification": (
        f'"TOA5","Ridge","CR1000","Ten"\n"t","y"\n"s","Volts"\n"Smp","Avg"\n{COMMAS}',
        ["t", "y"],
    ),
    "settings of each channel": (
        f"Model,MDO\nInterval,0.5\nUnits,V\nOffset,0\nScale,2\n,\nLabel,\nt,y\n{COMMAS}",
        ["t", "y"],
    ),
    "settings around unnamed data": (
        f"XUNITS\tNM\nYUNITS\tABS\nDELTAX\t-5\nXYDATA\n{TABS}\n[Comments]\nSample\tdye\nScans\t1\n",
        ["x1", "x2"],
    ),
    "markers around the data": (f"t,y\n*****\n$$START\n{COMMAS}$$END\n*****\nOne day is 86400 s\n", ["t", "y"]),
    "second table with a title": (f"SWEEP\nt\ty\n{TABS}MONITOR\nu\tv\n{TABS}{TABS}", ["t", "y"]),
    "second table with the same names": (f"Monthly\nt,y\n{COMMAS}Annual\nt,y\n{COMMAS}", ["t", "y"]),
    "text after the last column": (f"t y\n{ALIGNED[:-1]}  Provisional\n", ["t", "y"]),
    "comment of the same width above the names": (f"# run 4, lab B\nt,y\n{COMMAS}", ["t", "y"]),
    "source of the same width below": (f"t,y\n{COMMAS}\nSource: own data, 2024\n", ["t", "y"]),
    "status flags": ("t\ty\n" + TABS.replace("1.75", "1.75 p").replace("2.25", "2.25*"), ["t", "y"]),
    "years as names": (f"2019,2020\n{COMMAS}", ["2019", "2020"]),
    "total with a longer label": (f"t,y\n{COMMAS}Total sales,108\n", ["t", "y"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_table(read_content, layout):
    content, names = LAYOUTS[layout]
    table = read_content(content)
    assert table.names == names
    np.testing.assert_array_equal(get_values(table), VALUES)


def test_aligned_names_and_incomplete_rows_are_matched_by_position(read_content):
    rows = " 2021   10.00     35.1\n 2021             35.2\n 2022   15.00     35.3\n 2022   17.50     35.4\n"
    table = read_content(f"        probe   spread\n        depth  of cast\n{rows}")
    assert table.names == ["x1", "probe depth", "spread of cast"]
    np.testing.assert_array_equal(get_values(table)[:2], [[2021, 10, 35.1], [2021, NAN, 35.2]])


def test_aligned_rows_can_be_mostly_incomplete(read_content):
    values = [[1, NAN, 3], [4, 5, 6], [NAN, 8, 9], [1, 2, NAN], [NAN, NAN, 7], [3, 4, 5], [1, NAN, 2]]
    rows = "".join("".join(f"{value:7.2f}" for value in row) + "\n" for row in values).replace("nan", "   ")
    np.testing.assert_array_equal(get_values(read_content(f"      a      b      c\n{rows}")), values)


def test_requested_header_must_align_with_the_columns(read_content):
    with pytest.raises(InputError, match=r"3 names, which do not align.*header=0"):
        read_content("a b c\n1 2\n3 5\n", header=1)


def test_note_names_the_header_of_an_unread_table(read_content):
    content = LAYOUTS["second table with a title"][0]
    assert "Read only the table on lines 1 to 6. Set header to read another: line 8." in read_content(content).notes
    table = read_content(content, header=8)
    assert (table.names, len(table)) == (["u", "v"], 8)


@pytest.mark.parametrize(
    ("preamble", "cell", "options", "is_missing"),
    [
        ("# missing values are given as -99.99\n", "-99.990", {}, True),
        ("# bad_flag: 1e30\n", "1.0E+30", {}, True),
        ("# gaps are denoted by -9999\n", "-9999", {}, True),
        ("# missing if more than 3 days are absent\n", "3", {}, False),
        ("# offset -5\n", "-5", {}, False),
        ("# missing: -999\n", "-999", {"missing": []}, False),
        ("", "-999", {"missing": [-999]}, True),
        ("", "M", {"missing": "M"}, True),
    ],
)
def test_declared_code_is_a_missing_value(read_content, preamble, cell, options, is_missing):
    table = read_content(f"{preamble}t,y\n1,{cell}\n{COMMAS}", **options)
    assert np.isnan(table["y"].numbers()[0]) == is_missing
    assert table.notes[-1].startswith(f"Read {cell!r} as missing in 1 row of 'y'.") == is_missing


@pytest.mark.parametrize(
    ("cells", "missing_count"),
    [
        ([1.5, -9999, 2.5, 4], 1),
        ([-20, -99.9, 12, -99.9, 30], 2),
        ([100_300, 0, -999, -999], 2),
        ([12, 999.9, 15, 17], 1),
        ([3, 9.96921e36, 4, 5], 1),
        ([1, 5, 99, 3, 99], 2),
        ([0, 99.9, 0, 99.9], 0),
        ([-99, 2, 103, 204], 0),
        ([0, -35, -80, -99], 0),
        ([49, 199, 999, 999], 0),
        ([5000, 7500, 9999, 9999], 0),
    ],
)
def test_undeclared_sentinel_far_from_the_other_values_is_missing(read_content, cells, missing_count):
    table = read_content(build_column_file("x", cells))
    assert np.isnan(table["x"].numbers()).sum() == missing_count
    assert any("Set missing=[]" in note for note in table.notes) == bool(missing_count)


@pytest.mark.parametrize(("cell", "is_missing"), [("-999", True), ("-99.9", True), ("99", False), ("-1", False)])
def test_sentinel_among_text_labels_is_missing(read_content, cell, is_missing):
    table = read_content("x,grade\n" + "".join(f"{x},{label}\n" for x, label in enumerate([*"abab", cell, *"ab"])))
    assert set(table["grade"].labels()) == {"a", "b", None if is_missing else cell}


@pytest.mark.parametrize("header", [None, 1])
def test_names_are_read_above_rows_of_keys_and_values(read_content, header):
    rows = "".join(f"2020-01-0{day};1,{day};\n" for day in range(1, 6))
    table = read_content(f'"";RATE;RATE_FLAGS\n"";Daily rate;\nDecimals;4;\nUnit;USD;\n{rows}', header=header)
    assert table.lines.tolist() == [5, 6, 7, 8, 9]
    assert table["RATE"].numbers().tolist() == [1.1, 1.2, 1.3, 1.4, 1.5]


@pytest.mark.parametrize(
    "preamble",
    [",a,b\nUnit,m,s\nDecimals,2,2\n", "Title,a,b\nCode,A1,B1\nReleased,17-04-2024,17-04-2024\nNotes,,\n"],
)
def test_keys_directly_above_the_data_are_skipped(read_content, preamble):
    table = read_content(preamble + "".join(f"{2000 + index},+ {index}.5,-  {index}\n" for index in range(1, 6)))
    assert table.names[1:] == ["a", "b"]
    np.testing.assert_array_equal(get_values(table), [[2000 + index, index + 0.5, -index] for index in range(1, 6)])


def test_encoding_applies_the_options_of_the_training_table(read_content):
    table = read_content("time,x,y\n0:10,1,2\n0:20,2,3\n1:30,-999,5\n", clock="ms", missing=[-999])
    encoding = Encoding.from_json(prepare(table, features=["time", "x"]).encoding.to_json())
    np.testing.assert_array_equal(encoding.apply(read_content("time,x\n6:10,4\n7:00,-999")), [[360, 4], [NAN, NAN]])


@pytest.mark.parametrize(
    ("name", "cells", "options", "steps"),
    [
        ("time", ["0:00", "0:05", "6:35"], {"clock": "ms"}, [5, 390]),
        ("time", ["0:00", "0:05", "6:35"], {"clock": "hm"}, [300, 23_400]),
        ("time (mm:ss)", ["0:00", "0:05"], {}, [5]),
        ("time", ["0:59.5", "1:00.25"], {}, [0.75]),
        ("time", ["59:55", "1:00:05"], {}, [10]),
        ("time", ["8:00", "8:15"], {}, [900]),
        ("time", ["23:58:00", "23:59:00", "00:01:00"], {}, [60, 120]),
        ("time", ["00:01:00", "23:59:00", "23:58:00"], {}, [-120, -60]),
        ("time", ["23:00", "01:00", "12:00", "06:00"], {}, [-79_200, 39_600, -21_600]),
        ("time", ["-0:30:00", "0:30:00", "25:00:00"], {}, [3600, 88_200]),
        ("date", ["Jan 30", "Jan 31", "Feb 1"], {}, [86_400] * 2),
        ("date", ["Dec 30", "Dec 31", "Jan 01"], {"dates": "md"}, [86_400] * 2),
        ("date", ["Jan 01", "Jan 02"], {"dates": "my"}, [365 * 86_400]),
        ("date", ["28 Feb", "29 Feb", "1 Mar"], {}, [86_400] * 2),
        ("date", ["Nov-23", "Dec-23", "Jan-24"], {}, [30 * 86_400, 31 * 86_400]),
        ("date", ["24-01-30", "24-01-31", "24-02-01"], {}, [86_400] * 2),
        ("date", ["30-01-24", "31-01-24", "01-02-24"], {}, [86_400] * 2),
        ("date", ["15/01/24", "16/01/24"], {}, [86_400]),
    ],
)
def test_times_have_the_expected_steps(read_content, name, cells, options, steps):
    assert np.diff(read_content(build_column_file(name, cells), **options)[name].seconds()).tolist() == steps


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        (["0:00", "0:05", "6:35"], "clock=hm or clock=ms"),
        (["Jan 01", "Jan 02", "Jan 03"], "dates=my or dates=md"),
        (["24-01-25", "24-01-26"], "dates=dmy or dates=ymd"),
        (["850", "1.200", "2.450"], "decimal="),
    ],
)
def test_ambiguous_column_names_the_resolving_key(read_content, cells, key):
    content = "a\ty\n" + "".join(f"{cell}\t{index}\n" for index, cell in enumerate(cells))
    with pytest.raises(InputError, match=key):
        prepare(read_content(content))


def test_time_of_day_restarts_only_beside_a_date(read_content):
    rows = ["23:00,1", "00:00,2", "01:00,4"]
    encoding = prepare(read_content("\n".join(["time,y", *rows]))).encoding
    assert encoding.apply(read_content("time\n00:30:00")).tolist() == [[5400]]
    encoding = prepare(read_content("\n".join(["time,y", *rows[::-1]]).replace(":00", ":00:00"))).encoding
    assert encoding.apply(read_content("time\n23:30:00")).tolist() == [[1800]]
    table = read_content("\n".join(["date,time,y", *(f"2024-01-01,{row}" for row in rows)]))
    assert table["time"].seconds().tolist() == [82_800, 0, 3600]


@pytest.mark.parametrize(("number_format", "days"), [("[h]:mm:ss", [-0.3, 0.5, 1.25]), ("h:mm:ss", [0.5, 1, 2.25])])
def test_workbook_durations_keep_their_days_and_sign(read_content, number_format, days):
    book = openpyxl.Workbook()
    book.active.append(["time", "y"])
    for row, value in enumerate(days, 2):
        book.active.append([value, row])
        book.active.cell(row, 1).number_format = number_format
    book.save(buffer := io.BytesIO())
    np.testing.assert_allclose(read_content(buffer.getvalue())["time"].seconds(), np.multiply(days, 86_400))


@pytest.mark.parametrize(
    ("content", "keep_blank_rows", "expected"),
    [
        ("y\n\n1\n\n3\n4\n\n", False, [NAN, 1, NAN, 3, 4]),
        ("y\n\n1\n\n3\n\n4\n", False, [1, 3, 4]),
        ("x,y\n1,1\n,\n\n3,3\n4,4\n", False, [1, 3, 4]),
        ("x,y\n1,1\n,\n\n3,3\n4,4\n\n", True, [1, NAN, NAN, 3, 4]),
    ],
)
def test_blank_line_is_a_missing_value_unless_it_is_spacing(read_content, content, keep_blank_rows, expected):
    np.testing.assert_array_equal(read_content(content, keep_blank_rows)["y"].numbers(), expected)


def test_last_row_of_a_doubling_sequence_is_not_a_total(read_content):
    assert len(read_content("x,y\n" + "".join(f"{2**power},{3 * 2**power}\n" for power in range(12)))) == 12


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("0 0.0 1 1.0", ["0", "0", "1", "1"]),
        ("Y y N n", ["Y", "Y", "N", "N"]),
        ("NA EU APAC", ["NA", "EU", "APAC"]),
        ("NA north south", [None, "north", "south"]),
        ("NA YES NO", [None, "YES", "NO"]),
    ],
)
def test_labels_are_merged_or_missing(read_content, cells, expected):
    assert read_content(build_column_file("a", cells.split()))["a"].labels().to_list() == expected


def test_known_label_na_is_recognized_alone(read_content):
    encoding = prepare(read_content(build_column_file("a", ["NA", "EU", "APAC"] * 2))).encoding
    assert encoding.apply(read_content("a,b\nNA,1")).tolist() == [[0, 0, 1]]


def build_large_rows():
    values = np.random.default_rng(0).normal(size=(400, 2)).round(3)
    return [",".join([f"{a:.4f}", "north", f"{index:03}", "2024-01-01", f"{b}"]) for index, (a, b) in enumerate(values)]


@pytest.mark.parametrize(
    ("late_row", "ending", "is_typed"),
    [
        ("1.50, south ,007,2024-01-02,NA", "\n\n\n", True),
        ("1.50,south,007,2024-01-02,-999", "\r\n", True),
        ("1.50,south,007,2024-01-02,12%", "\n", False),
        ("", "\n", False),
        ("# paused", "\n", False),
        ('1.5,"two\nlines",7,2024-01-02,1', "\n", False),
        ("1.5,south,7,2024-01-02,1", "\n,Mean,200,,0.1\n", True),
        ("1.5,south,7,2024-01-02,1", "\n\nEnd of the record.\n# gaps: missing is -0.5", True),
        ("1.5,south,7,2024-01-02,1", "\r\nExported by the logger, version 2\r\n\r\n", True),
        ("1.5,south,7,2024-01-02,1", "\n,,79807,,\n", False),
    ],
)
def test_typed_parsing_equals_parsing_cell_by_cell(read_content, monkeypatch, late_row, ending, is_typed):
    rows = build_large_rows()
    content = "\n".join(["# missing: -999", "a,site,id,day,b", *rows[:300], late_row, *rows[300:]]) + ending
    expected = read_content(content)
    monkeypatch.setattr(reading, "_SAMPLE_BYTES", 2000)
    actual = read_content(content)
    assert (actual["a"].cells.dtype == pl.Float64) == is_typed
    assert (actual.names, actual.notes, actual.lines.tolist()) == (
        expected.names,
        expected.notes,
        expected.lines.tolist(),
    )
    np.testing.assert_array_equal(get_values(actual), get_values(expected))
    assert [column.text.to_list() for column in actual.columns] == [
        column.text.to_list() for column in expected.columns
    ]


def test_typed_parsing_accepts_a_boolean_column(read_content, monkeypatch):
    monkeypatch.setattr(reading, "_SAMPLE_BYTES", 200)
    cells = ["TRUE", "false", "", "True"] * 25
    table = read_content("a,b\n" + "".join(f"{index}.5,{cell}\n" for index, cell in enumerate(cells)))
    assert (table["a"].cells.dtype, table["b"].kind) == (pl.Float64, "number")
    np.testing.assert_array_equal(table["b"].numbers(), [1, 0, np.nan, 1] * 25)


def test_typed_parsing_does_not_read_a_thousands_point_as_a_decimal_mark(read_content, monkeypatch):
    monkeypatch.setattr(reading, "_SAMPLE_BYTES", 200)
    content = "a;b\n" + "".join(f"{index},5;{index % 7},25\n" for index in range(99))
    assert read_content(content)["a"].cells.dtype == pl.Float64
    assert read_content(content + "1.200;3,5\n")["a"].numbers()[-1] == 1200
