import json

import numpy as np
import pandas as pd
import pytest

from vgp.errors import InputError
from vgp.tables import Encoding, prepare, read_table
from vgp.tables.table import convert_frame

LAB = """\
Sample ID,date,who,site,flow rate,batch,remark,w,yield
101,2024-01-01,Ann,north,1.5,7,,1,10
102,2024-01-02,Bob,South,#DIV/0!,7,,1,20
103,2024-01-04,Cy,south,3.5,7,,2,30
104,2024-01-08,Di,east,4.5,7,5,2,
105,2024-01-09,Ed,south,5.5,7,6,3,50
106,2024-01-11,Flo,east,6.5,7,9,0.5,60
107,2024-01-12,Gus,north,7.5,7,,1,70
"""


@pytest.fixture
def read_content(tmp_path):
    def read_content(text):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "data.csv")

    return read_content


def test_default_selection_and_its_notes(read_content):
    data = prepare(read_content(LAB), weight="w")
    assert data.names == ["site=east", "site=north", "site=south", "flow rate"]
    assert data.X.tolist() == [[0, 1, 0, 1.5], [0, 0, 1, 3.5], [0, 0, 1, 5.5], [1, 0, 0, 6.5], [0, 1, 0, 7.5]]
    assert (data.target, data.y.tolist()) == ("yield", [10, 30, 50, 60, 70])
    assert (data.weights.tolist(), data.rows.tolist()) == ([1, 2, 3, 0.5, 1], [0, 2, 4, 5, 6])
    assert data.notes[2:] == [
        "Excluded column 'Sample ID': it appears to be an identifier (list it in features to use it).",
        "Excluded column 'date': it contains dates or times (list it in features to use it).",
        "Excluded column 'who': it is text with 6 distinct values, such as 'Ann', 'Bob'.",
        "Excluded column 'batch': it is constant.",
        "Excluded column 'remark': it has no usable value in 4 of 6 rows.",
        "Dropped 1 row where 'yield' is empty (line 5).",
        "Dropped 1 row where 'flow rate' is '#DIV/0!' (line 3).",
        "Read 'site' as the labels 'east', 'north', 'south'. Labels that differ only in case or spacing were merged.",
        "Used 5 of 7 rows to predict 'yield' from 'site', 'flow rate', weighted by 'w'.",
    ]


def test_requested_features_bypass_exclusion_rules(read_content):
    data = prepare(read_content(LAB), target="W", features=["date", "sample id"])
    assert (data.target, data.names) == ("w", ["date", "Sample ID"])
    assert data.X[:3].tolist() == [[0, 101], [1, 102], [3, 103]]
    assert data.encoding.apply(read_content("Sample ID,date\n1,31 Jan 2024")).tolist() == [[30, 1]]


@pytest.mark.parametrize(
    ("name", "is_used"), [("x", True), ("n", True), ("acid", True), ("", False), ("No.", False), ("userId", False)]
)
def test_counter_column_is_excluded_only_by_name(read_content, name, is_used):
    assert (len(prepare(read_content(f"{name},a,y\n1,5,2\n2,3,4\n3,9,7")).names) == 2) == is_used


def test_date_is_used_if_no_other_feature_exists(read_content):
    assert (
        prepare(read_content("date,y\n45292,5\n45294,6")).notes[-2] == "Read 'date' as days since 2024-01-01 00:00:00."
    )


@pytest.mark.parametrize(
    ("cells", "names"),
    [("AA Aa aa", ["a=AA", "a=Aa", "a=aa"]), ("None some", ["a=some"]), ("2 3 4+", ["a=2", "a=3", "a=4+"])],
)
def test_distinct_labels_are_not_merged(read_content, cells, names):
    assert (
        prepare(read_content("a,y\n" + "".join(f"{cell},{i}\n" for i, cell in enumerate(cells.split() * 3)))).names
        == names
    )


def test_classify_encodes_target_labels(read_content):
    data = prepare(read_content(LAB), target="site", features=["w"], classify=True)
    assert (data.classes, data.y.tolist()) == (("east", "north", "south"), [1, 2, 2, 0, 2, 0, 1])


def test_saved_encoding_matches_by_name_and_keeps_all_rows(read_content):
    encoding = Encoding.from_json(json.loads(json.dumps(prepare(read_content(LAB), exclude=["w"]).encoding.to_json())))
    table = read_content("Flow Rate,extra,site\n2,a,NORTH\n3,b,west\n4,d,east\n,,east")
    np.testing.assert_array_equal(encoding.apply(table), [[0, 1, 0, 2], [np.nan] * 4, [1, 0, 0, 4], [np.nan] * 4])
    encoding.apply(table, on_warning=(notes := []).append)
    assert notes[0] == "Cannot use 1 row where 'site' is 'west' (line 3)."
    with pytest.raises(InputError, match="no column named 'flow rate'"):
        encoding.apply(read_content("site,flow\nnorth,2"))
    with pytest.raises(InputError, match="damaged"):
        Encoding.from_json({"features": [{}]})


def test_data_frame_is_encoded_like_a_file(read_content):
    encoding = prepare(read_content(LAB), features=["site", "date", "w"]).encoding
    frame = pd.DataFrame({"w": [2, 3], "site": pd.Categorical(["east", None]), "date": pd.Timestamp("2024-01-03")})
    np.testing.assert_array_equal(encoding.apply(convert_frame(frame)), [[1, 0, 0, 2, 2], [np.nan] * 5])


def test_headerless_table_of_other_width_is_rejected(read_content):
    table = read_content("5,2,3\n4,9,7\n8,1,1")
    assert prepare(table).encoding.apply(read_content("7,3\n9,4")).tolist() == [[7, 3], [9, 4]]
    with pytest.raises(InputError, match="by position"):
        prepare(table, target="x1", features=["x2"]).encoding.apply(read_content("7,3\n9,4"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "yeild"}, "no column named 'yeild'.*'yield'"),
        ({"target": "site"}, "'site' is not numeric"),
        ({"target": "w", "features": ["w"]}, "'w' is in both target and features"),
        ({"weight": "who"}, "no positive value"),
        ({"features": []}, "No feature column remains"),
    ],
)
def test_invalid_arguments_raise_input_error(read_content, arguments, message):
    with pytest.raises(InputError, match=message):
        prepare(read_content(LAB), **arguments)


def test_trailing_remark_column_is_not_the_target(read_content):
    rows = "".join(f"{i},{i * i},{'bubble' if i % 5 == 3 else ''}\n" for i in range(20))
    for classify in (False, True):
        data = prepare(read_content(f"x,y,Notes\n{rows}"), classify=classify)
        assert (data.target, data.names, len(data.y)) == ("y", ["x"], 20)


def test_text_target_error_suggests_classification(read_content):
    with pytest.raises(InputError, match=r"task=classification.*The columns are 'x', 'result'"):
        prepare(read_content("x,result\n1,pass\n2,fail\n3,pass"))
