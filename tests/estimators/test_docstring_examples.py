"""The examples in the docstrings of the estimators and of `load`."""

import doctest

import pytest

from vgp.estimators import base, classifier, dynamics, forecaster, regressor, transformer


@pytest.mark.parametrize(
    "module", [base, classifier, dynamics, forecaster, regressor, transformer], ids=lambda module: module.__name__
)
def test_examples_print_the_documented_output(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
