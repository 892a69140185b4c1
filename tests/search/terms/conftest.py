import numpy as np
import pytest


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    """The driver calls the parts of an algorithm in this mode."""
    with np.errstate(all="ignore"):
        yield
