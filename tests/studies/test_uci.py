"""Downloading and reading the UCI problems."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from threading import Thread

import numpy as np
import openpyxl
import pytest
import xlwt

from vgp import InputError
from vgp.studies import uci


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Yield the URL of a loopback HTTP server for the directory `served`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="served")) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def publish_file(name, content):
    path = Path("served", uci.PROBLEMS[name].path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def make_text_encoder(separator, header=False):
    def encode(values):
        names = [[f"c{column}" for column in range(values.shape[1])]] * header
        return "".join(separator.join(map(str, row)) + "\r\n" for row in [*names, *values.tolist()]).encode()

    return encode


def encode_xls(values):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Sheet1")
    for line, row in enumerate([list("abcdefghi"), *values.tolist()]):
        for column, cell in enumerate(row):
            sheet.write(line, column, cell)
    workbook.save(content := BytesIO())
    return content.getvalue()


def encode_xlsx(values):
    workbook = openpyxl.Workbook()
    for row in [[None, "TL BASED", "USD BASED"], ["day", "ISE", "ISE", *"abcdefg"], *values.tolist()]:
        workbook.active.append(row)
    workbook.save(content := BytesIO())
    return content.getvalue()


# For each problem: the file's encoder, its column count, and the expected columns of X and y.
LAYOUTS = {
    "airfoil": (make_text_encoder("\t"), 6, slice(5), 5),
    "housing": (make_text_encoder("  "), 14, slice(13), 13),
    "slump": (make_text_encoder(",", header=True), 11, slice(1, 8), 10),
    "road3d": (make_text_encoder(","), 4, slice(3), 3),
    "concrete": (encode_xls, 9, slice(8), 8),
    "protein": (make_text_encoder(",", header=True), 10, slice(1, 10), 0),
    "yacht": (make_text_encoder(" "), 7, slice(6), 6),
    "istanbul": (encode_xlsx, 10, slice(3, 10), 2),
    "wine_white": (make_text_encoder(";", header=True), 12, slice(11), 11),
    "wine_red": (make_text_encoder(";", header=True), 12, slice(11), 11),
}


@pytest.mark.parametrize("name", uci.PROBLEMS)
def test_problem_is_cached_and_truncated_to_the_row_count(repository, name):
    (encode, column_count, features, target), row_count = LAYOUTS[name], uci.PROBLEMS[name].row_count
    values = np.random.default_rng(0).uniform(0, 1, (row_count + 5, column_count)).round(5)
    served_path = publish_file(name, encode(values))
    for _ in range(2):
        X, y = uci.download_problem(name, repository)
        np.testing.assert_array_equal(X, values[:row_count, features])
        np.testing.assert_array_equal(y, values[:row_count, target])
        served_path.unlink(missing_ok=True)


@pytest.mark.parametrize("content", [None, b"<html>Moved</html>", b"1 2 3 4 5 6 7\n" * 10])
def test_invalid_download_raises_and_is_not_cached(repository, content):
    if content:
        publish_file("yacht", content)
    with pytest.raises(InputError, match=r"Cannot download .* Pass data=DIRECTORY"):
        uci.download_problem("yacht", repository)
    assert not list(Path("cache/vgp/uci").iterdir())


def test_local_file_must_contain_all_rows(tmp_path):
    values = np.random.default_rng(0).uniform(0, 1, (103, 8)).round(5)
    for name in ("slump", "istanbul"):
        (tmp_path / f"{name}.csv").write_bytes(make_text_encoder(",", header=True)(values))
    np.testing.assert_array_equal(np.column_stack(uci.read_problem("slump", tmp_path)), values)
    with pytest.raises(InputError, match="at least 536 rows"):
        uci.read_problem("istanbul", tmp_path)
