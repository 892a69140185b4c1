"""The examples in the docstrings of `Expression`, `Population`, `operator` and `loss`."""

import doctest

import pytest

from vgp.expressions import expression, population
from vgp.operators import custom


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize("module", [expression, population, custom], ids=lambda module: module.__name__)
def test_examples_print_the_documented_output(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
