"""Load and call exported Python and C code."""

import ctypes
import runpy
import shutil
import subprocess

import numpy as np
import pytest


def load_python_module(source, directory):
    (directory / "exported.py").write_text(source, "utf-8")
    return runpy.run_path(directory / "exported.py")


def load_c_library(source, directory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    (directory / "exported.c").write_text(source, "utf-8")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "exported.c", "-o", "exported.so", "-lm"], cwd=directory, check=True)
    return ctypes.CDLL(directory / "exported.so")


def call_on_rows(function, X, output_count):
    """Call `function(row, out)` on each row of `X`, and return its return values and its outputs."""
    out = np.empty((len(X), output_count))
    return [function(row.ctypes, values.ctypes) for row, values in zip(np.ascontiguousarray(X), out, strict=True)], out
