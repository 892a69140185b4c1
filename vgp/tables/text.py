"""Decoding, separator detection and tokenization of text files. Aligned text is also split by position."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from io import BytesIO

import charset_normalizer
import numpy as np
import polars as pl

from vgp.arrays import Ints
from vgp.errors import InputError, require
from vgp.tables.grid import VALUE, Grid, classify_cells
from vgp.tables.options import ReadOptions, check_size

_MAX_SAMPLE_BYTES = 100_000
_WORD, _PHRASE = r'(?:"[^"]*")+|\S+', r"\S+(?: \S+)*"
_CELL_PATTERNS = {"  ": _PHRASE, " ": _WORD}  # by separator; in aligned text a cell can contain a single space
_WORD_WITH_UNIT = r"\S+(?: [(\[][^)\]]*[)\]])?"
_MARKER = re.compile(r"^\s*([#!|]+|%(?=\s)|//|~A\S*|\w+:(?=\s[^:]*$))")  # of a comment or a header, as in "Data: y x"


def read_text(raw: bytes, options: ReadOptions) -> Grid:
    """Split the content `raw` of a text file into cells, using `options.encoding` and `options.separator` if set."""
    content = _normalize_text(_decode_text(raw, options.encoding)).encode()
    lines = pl.read_lines(content).to_series()
    sample = _sample_lines(lines[options.header - 1 :][:60] if options.header else lines)
    directive = re.match(rb'"?sep=([ -~\t])"?\n', content)  # Excel's convention
    separator = options.separator_symbol or (directive[1].decode() if directive else _detect_separator(sample))
    if separator not in _CELL_PATTERNS:
        return _split_cells(content, lines, separator, separator)
    lines = _insert_tabs(lines, _CELL_PATTERNS[separator], _score_separator(sample, separator)[2])
    lines.to_frame().write_csv(buffer := BytesIO(), include_header=False, quote_style="never")
    return _split_cells(buffer.getvalue(), lines, "\t", " ")


def _normalize_text(text: str) -> str:
    # NUL padding, the DOS end-of-file mark, the zero-width space and the byte-order mark are removed.
    for old, new in (dict.fromkeys("\0\x1a\u200b\ufeff", "") | dict.fromkeys(["\r\r\n", "\r\n", "\r"], "\n")).items():
        text = text.replace(old, new) if old[0] in text else text  # the test is much faster than a failing `replace`
    require(text and not text.isspace(), "The file is empty.")
    return text


def _decode_text(raw: bytes, encoding: str | None) -> str:
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    matches = charset_normalizer.from_bytes(raw, cp_isolation=encodings, threshold=1, preemptive_behaviour=False)
    require(matches, f"The file is not text in {' or '.join(encodings)}. Set encoding=NAME.")
    # Prefer a valid Unicode decoding. The library ranks by language statistics, which numeric tables lack.
    return str(min(matches, key=lambda match: match.encoding == "cp1252"))


def _sample_lines(lines: pl.Series) -> list[str]:
    strided = pl.concat([lines.head(60), lines.slice(60).gather_every(max(1, len(lines) // 200))])
    longest = strided.str.len_bytes().to_numpy().max(initial=0)
    return strided.head(max(5, _MAX_SAMPLE_BYTES // (1 + longest))).to_list()


def _detect_separator(lines: list[str]) -> str:
    """Return the separator whose rows of one width have the most digits in their values."""
    scores = {separator: _score_separator(lines, separator)[:2] for separator in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if all(scores[best]):  # spaces also occur within cells, so they must explain other lines
        lines = [line for line in lines if best not in line]
    scores |= {separator: _score_separator(lines, separator, scores[best][0] > 0)[:2] for separator in _CELL_PATTERNS}
    best = max(scores, key=scores.__getitem__)
    return best if any(scores[best]) else ";"  # a single column, in which a comma is part of a number


def _score_separator(lines: list[str], separator: str, needs_header: bool = False) -> tuple[int, bool, list[str]]:
    """For the row width with the most digits in values, return their count, whether a header has it, and some lines.

    With `needs_header`, "Run 12,5" counts only below a text row of equal width, since 12 may be part of a label.
    """
    if separator in _CELL_PATTERNS:
        rows = [[cell.strip('"') for cell in re.findall(_CELL_PATTERNS[separator], line)] for line in lines]
    else:
        readers = (csv.reader([line], delimiter=separator, skipinitialspace=True) for line in lines)
        rows = [[cell.strip() for cell in next(reader)] for reader in readers]
    is_value = iter(classify_cells(pl.Series([cell for row in rows for cell in row], dtype=pl.String)) == VALUE)
    digit_counts, lines_by_width, header_widths = Counter[int](), defaultdict(list), set()
    for line, row in zip(lines, rows, strict=True):
        numbers = [cell for cell in row if next(is_value) and not (separator == "," and re.search(r"^\d+ \d+$", cell))]
        strings = set(row) - set(numbers) - {""}
        if not numbers and len(strings) > 1:
            header_widths.add(len(row))
        may_split_label = needs_header and strings and len(row) not in header_widths and re.search(r"[\t,;|]", line)
        if len(row) > 1 and numbers and not may_split_label:
            digit_counts[len(row)] += sum(map(str.isdigit, "".join(numbers)))
            lines_by_width[len(row)].append(line)
    width, digit_count = max(digit_counts.items(), key=lambda item: item[1], default=(0, 0))
    if separator in _CELL_PATTERNS:  # in aligned text, most rows can be incomplete
        width = max([width, *(each for each in header_widths if digit_counts[each] > digit_count / 5)])
    has_header = width in header_widths or (separator == "\t" and width + 1 in header_widths)
    has_header |= not width and len(rows) > 1 and set(map(len, rows)) == header_widths  # a table of only text
    return digit_count, has_header, lines_by_width[width][len(lines_by_width[width]) // 2 :]


def _insert_tabs(lines: pl.Series, pattern: str, sample: list[str]) -> pl.Series:
    """Return `lines` with tabs between the cells that `pattern` matches. `sample` holds complete rows of data."""
    cells = lines.str.extract_all(pattern)
    spans = np.array([[match.span() for match in re.finditer(pattern, _expand_tabs(line))] for line in sample])
    if not len(spans):
        return cells.list.join("\t")
    fields = np.median(spans, axis=0)
    is_aligned = ((spans[..., 0] < fields[:, 1]) & (spans[..., 1] > fields[:, 0])).all(axis=1).mean() >= 0.9
    is_irregular = (cells.list.len() != len(fields)) | ~lines.str.contains(r"^[^#!%/]*(^|\s)[-+.]*[0-9]")
    indices = (is_irregular & (cells.list.len() > 0)).arg_true()
    rows = [_split_line(_expand_tabs(line), pattern, fields, bool(is_aligned)) for line in lines.gather(indices)]
    return cells.list.join("\t").scatter(indices, pl.Series(list(map("\t".join, rows)), dtype=pl.String))


def _expand_tabs(line: str) -> str:
    return line.replace("\t", " \t").expandtabs()  # at least two spaces, which end a phrase


def _split_line(line: str, pattern: str, fields: Ints, is_aligned: bool) -> list[str]:
    """Return the first way of splitting `line` that gives one cell for each field. Any marker becomes "#"."""
    text = _MARKER.sub(lambda match: " " * len(match[0]), line).replace("|", " ")
    by_position = _assign_to_fields(text, fields) if is_aligned and "  " in line else []
    splits = [re.findall(_PHRASE, text), by_position, *(re.findall(each, text) for each in (_WORD, _WORD_WITH_UNIT))]
    cells: list[str] = next((cells for cells in splits if len(cells) == len(fields)), re.findall(pattern, text)) or [""]
    return cells if text == line else [f"# {cells[0].strip('"')}", *cells[1:]]


def _assign_to_fields(text: str, fields: Ints) -> list[str]:
    """Return the part of `text` that is nearest to each (start, stop) of `fields`, or [] if that is ambiguous."""

    def compute_overlaps(match: re.Match[str]) -> Ints:
        return np.minimum(fields[:, 1], match.end()) - np.maximum(fields[:, 0], match.start())

    cells = [""] * len(fields)
    for phrase in re.finditer(_PHRASE, text):
        is_split, used_indices = (compute_overlaps(phrase) > 0).sum() > 1, np.flatnonzero(cells)
        for word in re.compile(_WORD).finditer(text, *phrase.span()) if is_split else [phrase]:
            overlaps = compute_overlaps(word)
            if (overlaps > 0).sum() > 1 or (index := overlaps.argmax()) in used_indices:
                return []
            cells[index] = f"{cells[index]} {word[0]}".strip()
    is_lone_value = len(text.rstrip()) in fields[:, 1] and re.fullmatch(r"\s*[-+.\d]+\s*", text)
    return cells if np.count_nonzero(cells) > 1 or is_lone_value else []


def _split_cells(content: bytes, lines: pl.Series, delimiter: str, separator: str) -> Grid:
    escaped_delimiter = f"\\x{ord(delimiter):02x}"
    cell_pattern = f'("([^"]|"")*"|[^"{escaped_delimiter}]*)'
    quoted_lines = lines.filter(lines.str.contains('"', literal=True))
    if not quoted_lines.str.contains(f"^{cell_pattern}({escaped_delimiter}{cell_pattern})*$").all():
        # Polars is ten times as fast as the csv module, but misreads 5" and a space before an opening quote.
        line_numbers, rows = zip(*_parse_records(lines.to_list(), delimiter), strict=True)
        return Grid.from_rows(list(rows), list(line_numbers), separator)
    unquoted_lines = lines.str.replace_all('"[^"]*"', "") if len(quoted_lines) else lines
    widths = unquoted_lines.str.count_matches(delimiter, literal=True).to_numpy().astype(np.int64) + 1
    check_size(len(lines), widths.max())
    schema = {str(index): pl.String for index in range(widths.max())}
    cells = pl.read_csv(content, separator=delimiter, has_header=False, schema=schema, missing_columns="insert")
    return Grid.from_frame(cells, np.arange(1, len(lines) + 1), widths, separator)


def _parse_records(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based line number and the cells of each CSV record. A quoted cell may span lines."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for row in reader:
            if len(record_lines := lines[start : reader.line_num]) > 1:
                list(csv.reader(record_lines, reader.dialect, strict=True))  # raises if the quote is not closed
                if all(line.count(delimiter) == len(row) - 1 for line in record_lines):
                    raise csv.Error  # each line is a complete row, so its quote is an inch or ditto mark
            yield start + 1, row
            start = reader.line_num
    except csv.Error:
        raise InputError(f"Line {start + 1} opens a quote that is not closed at the end of a cell.") from None
