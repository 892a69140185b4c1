import csv
import datetime as dt
import gzip
import io
from decimal import Decimal

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from vgp.errors import InputError
from vgp.tables import ReadOptions, read_table

CLEAN = "t,Temp (°C),y\n1,20.5,1234.5\n2,-21.25,0.5\n4,22,75\n7,23.5,1.25\n"
NAMES = ["t", "Temp (°C)", "y"]
VALUES = [[1, 20.5, 1234.5], [2, -21.25, 0.5], [4, 22, 75], [7, 23.5, 1.25]]
HEADER, ROWS = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
NAN = np.nan


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("données [1]")

    def read_content(content, name="data (1).csv", **options):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(directory / name, ReadOptions(**options))

    return read_content


def assert_table_equal(table, names=NAMES, values=VALUES):
    assert table.names == names
    np.testing.assert_array_equal(np.transpose([column.numbers() for column in table.columns]), values)


def write_to_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return write_to_bytes(book.save)


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "space after commas": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace(",", "    "),
    "single spaces": CLEAN.replace(",", " "),
    "tabs and spaces": "t\tTemp (°C)\ty\n1\t\t20.5 1234.5\n2 -21.25\t0.5\n4\t22\t\t75\n 7 23.5 1.25\n",
    "savetxt": "# made on day 3\n# " + CLEAN.replace(",", " "),
    "decimal commas": GERMAN,
    "decimal commas between spaces": GERMAN.replace(";", "  "),
    "quoted decimal commas": '"' + GERMAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "one typed comma": CLEAN.replace(",", ";").replace("23.5", "23,5"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "accounting minus": CLEAN.replace("-21.25", "(21.25)"),
    "fortran": CLEAN.replace("20.5", "2.05D+01"),
    "title": 'Results, "lab" 3\n\n' + CLEAN,
    "title of three words": "My lab results\n" + CLEAN.replace(",", " "),
    "padded title": "Results,,\n,,\n" + CLEAN,
    "export details": "Rate,1000\nDate,2024-01-05\nOperator,Kim\n" + CLEAN,
    "long preamble": "".join(f"Setting {i},{i}\n" for i in range(200)) + "\n" + CLEAN,
    "comments": "# a, b, c\n# more\n" + CLEAN.replace("\n4,", "\n#3,1,1\n# paused\n4,"),
    "excel separator": "sep=;\n" + GERMAN,
    "units": f"{HEADER}\ns,°C,kg\n{ROWS}",
    "dashes for units": f"{HEADER}\n-,°C,-\n{ROWS}",
    "unknown units": f"{HEADER}\nticks,warmth,stone\n{ROWS}",
    "groups": f"Inputs,,Output\n{CLEAN}",
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in rows only": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "remark at the side": CLEAN.replace("\n", ",,\n").replace("75,,", "75,,check"),
    "joined files": CLEAN.replace("\n4,", f"\n\n{HEADER}\n4,"),
    "totals": CLEAN + "Total,44.75,1311.25\nMean,11.2,327.8\n\nSource: the lab\n",
    "subtotal": CLEAN.replace("\n4,", "\nSubtotal,-0.75,1235\n4,"),
    "totals without a label": CLEAN + ",44.75,1311.25\n",
    "markdown": "```\n|t|Temp (°C)|y|\n|---|---|---|\n"
    + "".join(f"| {row.replace(',', ' | ')} |\n" for row in ROWS.split())
    + "```",
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "xlsx": build_workbook(About=[["Notes"], ["Version", 2]], Data=[[], ["Title"], NAMES, *VALUES]),
    "xlsx with typed numbers": build_workbook(Data=[NAMES, ["1", "20,5", "1.234,5"], *VALUES[1:]]),
    "parquet": write_to_bytes(pl.DataFrame(VALUES, dict.fromkeys(NAMES, pl.Float64), orient="row").write_parquet),
    "npy records": write_to_bytes(lambda file: np.save(file, np.rec.fromrecords(VALUES, names=NAMES))),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_table(read_content, variant):
    assert_table_equal(read_content(EQUIVALENT_FILES[variant]))


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "A title\n" + ROWS,
        "# a comment on 4 rows\n" + ROWS.replace(",", " "),
        GERMAN.split("\n", 1)[1],
        write_to_bytes(lambda file: np.save(file, np.array(VALUES, ">f4"))),
    ],
    ids=range(5),
)
def test_first_row_is_data_without_header(read_content, content):
    assert_table_equal(read_content(content), ["x1", "x2", "x3"])


@pytest.mark.parametrize(
    ("content", "names", "values"),
    [
        ("#DIV/0!,2\n3,4\n#N/A,6\n7,8", ["x1", "x2"], [[NAN, 2], [3, 4], [NAN, 6], [7, 8]]),
        ("about 5,2\n3,4\n5,6", ["x1", "x2"], [[NAN, 2], [3, 4], [5, 6]]),
        ("x,y\n1,broken\n3,4\n5,6", ["x", "y"], [[1, NAN], [3, 4], [5, 6]]),
        ("who,y\nKim,absent\nLee,4\nMax,6\nMin,7", ["who", "y"], [[NAN, NAN], [NAN, 4], [NAN, 6], [NAN, 7]]),
        ("a,b,y\n1,,\n,,\nNA,NA,NA\n3,4,5\n6,7,", ["a", "b", "y"], [[1, NAN, NAN], [NAN] * 3, [3, 4, 5], [6, 7, NAN]]),
        ("a b y\n1 2 3\n4 6\n7 8 9", ["a", "b", "y"], [[1, 2, 3], [NAN] * 3, [7, 8, 9]]),
        ("Model,UV\nMode,Abs\nx,A\n400,0.5\n401,0.7", ["x", "A"], [[400, 0.5], [401, 0.7]]),
        ("400,410,y\n0.1,0.3,5\n0.2,0.1,6", ["400", "410", "y"], [[0.1, 0.3, 5], [0.2, 0.1, 6]]),
        ('"a" "y"\n"1" 5 6\n"2" 7 9', ["x1", "a", "y"], [[1, 5, 6], [2, 7, 9]]),
        ("a,a,a_2\n1,2,3\n4,5,6", ["a", "a_2_2", "a_2"], [[1, 2, 3], [4, 5, 6]]),
        (",In,,Out\nt,a,b,a\n1,2,3,4\n5,6,7,9", ["t", "In a", "b", "Out a"], [[1, 2, 3, 4], [5, 6, 7, 9]]),
        ('pipe,y\n5" wide,1\n"two\nlines",2\n7" wide,3', ["pipe", "y"], [[NAN, 1], [NAN, 2], [NAN, 3]]),
        ("a,b,y\n12%,$3.50,TRUE\n5 %,-$2,false", ["a", "b", "y"], [[0.12, 3.5, 1], [0.05, -2, 0]]),
        ("a;y\n1.200;0,5\n950;1,250", ["a", "y"], [[1200, 0.5], [950, 1.25]]),
        ("x,y\n1,\u22122\n3,10²", ["x", "y"], [[1, -2], [3, NAN]]),
        ("1000,2\nx,y\n1,2\n3,5", ["x", "y"], [[1, 2], [3, 5]]),
        ("x,y\n1,1\n2,2\n3,3\n4,4\n10,10", ["x", "y"], [[1, 1], [2, 2], [3, 3], [4, 4], [10, 10]]),
        ("q,y\ngood,1\naverage,2\naverage,3", ["q", "y"], [[NAN, 1], [NAN, 2], [NAN, 3]]),
        ("Run 12,5\nRun 13,7", ["x1", "x2"], [[NAN, 5], [NAN, 7]]),
        ('18.0  8\t"a car"\n15.0  6\t"a van"', ["x1", "x2", "x3"], [[18, 8, NAN], [15, 6, NAN]]),
        ("x y\n1 2\n3 5\nend of 2 rows", ["x", "y"], [[1, 2], [3, 5]]),
        ("x,y\n3,4", ["x", "y"], [[3, 4]]),
    ],
)
def test_irregular_cells_and_headers(read_content, content, names, values):
    assert_table_equal(read_content(content), names, values)


@pytest.mark.parametrize(
    ("content", "key", "options", "y"),
    [
        ('x,y\n1,"1,234"\n2,"2,500"', "decimal=", {"decimal": "point"}, [1234, 2500]),
        ("x;y\n1;1.234\n2;950", "decimal=", {"decimal": ","}, [1234, 950]),
        ("y\n1,5\n2,25", "separator=", {"separator": "tab"}, [1.5, 2.25]),
        ("0,1\n0.5,2.5\n0.7,3.5", "header=1", {"header": 1}, [2.5, 3.5]),
        ("0,1\n0.5,2.5\n0.7,3.5", "header=0", {"header": 0}, [1, 2.5, 3.5]),
        ("a,b\n1,2\n3,4\n\nTrial\nc,d\n5,6\n7,8", "header=6", {"header": 6}, [6, 8]),
        ("a,b\n1,2\n3,4\nb,a\n5,6\n7,8", "header=", {"header": 1}, [2, 4]),
        (build_workbook(A=[NAMES, *VALUES], B=[NAMES, *VALUES[1:]]), "sheet=", {"sheet": "b"}, [0.5, 75, 1.25]),
        ("温度,y\n1,2\n、,4".encode("shift_jis"), "encoding=", {"encoding": "shift-jis"}, [2, 4]),
    ],
    ids=range(9),
)
def test_ambiguity_error_names_the_resolving_option(read_content, content, key, options, y):
    with pytest.raises(InputError, match=key):
        read_content(content).columns[-1].numbers()
    assert read_content(content, **options).columns[-1].numbers().tolist() == y


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        (",,\n,,\n", "no rows"),
        (HEADER, "no rows"),
        (CLEAN.replace("1234", "1,234"), "Line 2 has 4 cells"),
        ("x,y\n5,5,2,5\n3,5,4,5", "Line 2 has 4 cells"),
        (CLEAN.replace("\n2", '\n"2'), "Line 3 opens a quote"),
        ('x,a,y\n1,",2\n2,",3\n3,b,5', "Line 2 opens a quote"),
        ("1," * 10_000 + "1\n", "limit is 10,000"),
        ("1,2\n" * 20_000 + "1," * 9_000, "limit of 100,000,000 cells"),
        (EQUIVALENT_FILES["xlsx"][:900], "Cannot read"),
        (EQUIVALENT_FILES["parquet"][:-20], "Cannot read"),
        (EQUIVALENT_FILES["npy records"][:-20], "complete numeric array"),
        (write_to_bytes(lambda file: np.save(file, np.array([{}]))), "complete numeric array"),
        (write_to_bytes(lambda file: np.save(file, np.ones((2, 2, 2)))), "shape"),
    ],
    ids=range(14),
)
def test_invalid_file_raises_input_error(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_missing_file_error_includes_path(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


def test_gzip_and_xls_are_read(read_content):
    assert_table_equal(read_content(gzip.compress(CLEAN.encode()), "data.csv.gz"))
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for (row, column), cell in np.ndenumerate(np.array([NAMES, *VALUES], object)):
        sheet.write(row + 2, column + 1, cell)
    table = read_content(write_to_bytes(book.save), "data.xls")
    assert_table_equal(table)
    assert table.lines.tolist() == [4, 5, 6, 7]


def test_merged_cells_fill_their_range(read_content):
    book = openpyxl.Workbook()
    for row in [["dose", "Before", None, "After"], [None, "a", "b", "a", "b"], [5, 1, 2, 3, 4], [None, 6, 7, 8, 0]]:
        book.active.append(row)
    for span in ("A1:A2", "B1:C1", "D1:E1", "A3:A4"):
        book.active.merge_cells(span)
    names = ["dose", "Before a", "Before b", "After a", "After b"]
    assert_table_equal(read_content(write_to_bytes(book.save)), names, [[5, 1, 2, 3, 4], [5, 6, 7, 8, 0]])


def test_notes_and_lines_report_skipped_rows(read_content):
    table = read_content(f"Title\n\n{HEADER}\ns,K,kg\n{ROWS}Total,44.75,1311.25\n")
    assert table.lines.tolist() == [5, 6, 7, 8]
    assert table.notes == [
        "Read as comma-separated text.",
        "Read the column names from line 3.",
        "Skipped lines 1, 4 above the data.",
        "Skipped line 9: footer of totals or comments.",
    ]


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d %b %Y", "%B %d, %Y %I:%M %p", "%Y-%m-%dT%H:%M:%S%z"],
)
def test_date_formats_are_parsed(read_content, date_format):
    zone = dt.timezone(dt.timedelta(hours=-3.5)) if "%z" in date_format else dt.UTC
    hours = (0, 13) if "%M" in date_format else (0, 0)
    timestamps = [dt.datetime(2024, 2, day, hour, tzinfo=zone) for day, hour in zip((1, 29), hours, strict=True)]
    column = read_content("when\ty\n" + "".join(f"{timestamp:{date_format}}\t1.5\n" for timestamp in timestamps))[
        "when"
    ]
    assert column.kind == "date"
    assert column.seconds().tolist() == [timestamp.timestamp() for timestamp in timestamps]


def test_ambiguous_date_order_raises_only_on_conversion(read_content):
    content = "when,y\n01/02/1970,1\n03/02/1970,2"
    column = read_content(content)["when"]
    assert column.kind == "date"
    with pytest.raises(InputError, match="dates=dmy"):
        column.seconds()
    assert read_content(content, dates="mdy")["when"].seconds().tolist() == [86_400, 60 * 86_400]


def test_typed_parquet_and_workbook_cells_are_converted(read_content):
    row = [dt.datetime(1970, 1, 2, 0, 0, 1), dt.time(1, 2, 3), dt.timedelta(hours=30), True, Decimal("1.234")]
    names = list("abcde")
    for content in (
        write_to_bytes(pl.DataFrame([row], names, orient="row").write_parquet),
        build_workbook(Data=[names, row]),
    ):
        values = [c.seconds()[0] if c.kind == "date" else c.numbers()[0] for c in read_content(content).columns]
        assert values == [86_401, 3723, 108_000, 1, 1.234]


@given(
    st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.integers(-999, 999)), min_size=1),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), ("|", ".")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_round_trip_is_exact(read_content, rows, dialect, quoting):
    separator, mark = dialect
    text = io.StringIO()
    cells = [(f"{x:.17e}".replace(".", mark), n) for x, n in rows]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("x", "n"), *cells])
    assert_table_equal(read_content(text.getvalue()), ["x", "n"], rows)


@given(st.lists(st.sampled_from([*',;\t "#-.\n\n\0', "1", "25", "a", "Total", "NA", "1/2/2024", "1:30"])).map("".join))
def test_arbitrary_text_is_read_or_raises_input_error(read_content, text):
    try:
        table = read_content(text)
    except InputError:
        return
    assert {len(column.labels()) for column in table.columns if column.kind} == {len(table)}


@pytest.mark.parametrize("space", [" ", "\t", "\u00a0", "\u2003", "\u3000"])
def test_whitespace_is_stripped_in_late_rows(tmp_path, space):
    rows = [f"{i},{i}.5,north" for i in range(50)]
    rows[40] = f"40,{space}40.5{space},north{space}"
    (tmp_path / "data.csv").write_text("\n".join(["i,x,site", *rows]), "utf-8")
    table = read_table(tmp_path / "data.csv")
    assert (table["x"].text[40], table["site"].text[40]) == ("40.5", "north")


def test_decimal_mark_is_detected_in_late_rows(tmp_path):
    rows = [f"{i};{i % 7}" for i in range(12_000)]
    (tmp_path / "data.csv").write_text("\n".join(["i;x", *rows, "12000;1,5", "12001;1,250"]))
    assert read_table(tmp_path / "data.csv")["x"].numbers()[-2:].tolist() == [1.5, 1.25]


def test_total_detection_does_not_warn_when_a_column_sum_overflows(read_content):
    rows = [[1.7e308, index] for index in range(12)]
    assert_table_equal(read_content("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows)), ["x", "y"], rows)
