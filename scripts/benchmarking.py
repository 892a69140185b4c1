"""Timing and Markdown output for the benchmark scripts."""

from time import perf_counter


def time_call(function, *arguments):
    """Return the wall-clock seconds and the result of one call of `function`."""
    start = perf_counter()
    result = function(*arguments)
    return perf_counter() - start, result


def measure_min_seconds(function, *arguments, min_calls=1, min_total_seconds=0.0, max_calls=1000):
    """Return the minimum time of repeated calls, until both `min_calls` and `min_total_seconds` are reached."""
    durations = []
    while len(durations) < min_calls or (sum(durations) < min_total_seconds and len(durations) < max_calls):
        durations.append(time_call(function, *arguments)[0])
    return min(durations)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*headings, label_column_count=1):
    """Start a Markdown table. The first `label_column_count` columns are left-aligned, the others right-aligned."""
    print_row(*headings)
    print("|" + "---|" * label_column_count + "--:|" * (len(headings) - label_column_count))
