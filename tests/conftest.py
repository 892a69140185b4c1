import sys
from types import SimpleNamespace
from unittest.mock import patch

import array_api_strict
import pytest
from cuda_emulation import EmulatedCudaBackend
from hypothesis import settings

from vgp import InputError
from vgp.evaluation import Backend, get_backend
from vgp.evaluation.cuda import source as cuda_source
from vgp.operators.losses import LOSSES
from vgp.operators.registry import ARITY, OPERATORS, OPERATORS_BY_NAME

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def _has_gpu():
    try:
        return bool(get_backend("cupy"))
    except InputError:
        return False


CUDA_BACKENDS = ["emulated_cuda", *["cupy"] * _has_gpu()]


@pytest.fixture(params=CUDA_BACKENDS)
def cuda_backend(request):
    return EmulatedCudaBackend() if request.param == "emulated_cuda" else get_backend("cupy")


@pytest.fixture(params=["numpy", "strict", "numba", *CUDA_BACKENDS])
def backend(request):
    """Each back end. `strict` uses a device that rejects transfers, to detect calls outside the array API."""
    if request.param == "strict":
        return Backend("strict", array_api_strict, array_api_strict.Device("device1"))
    return EmulatedCudaBackend() if request.param == "emulated_cuda" else get_backend(request.param)


@pytest.fixture
def restore_registries():
    """Unregister the operators and losses that a test registers, because other tests iterate over the registries."""
    arities = ARITY.copy()
    with patch.dict(OPERATORS_BY_NAME), patch.dict(OPERATORS), patch.dict(LOSSES):
        yield
    # The suite registers more operators than there are codes, so release them and clear the caches indexed by code.
    ARITY[:] = arities
    cuda_source._generate_source.cache_clear()
    if llvm_kernels := sys.modules.get("vgp.evaluation.llvm.kernels"):
        llvm_kernels._get_address_table.cache_clear()


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command line in an empty directory. `error` is its exit message or status."""
    from vgp.cli.main import main  # the other tests must run without Hydra and Polars

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")  # main sets it, and monkeypatch restores the previous value

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["vgp", *arguments])
        error = None
        try:
            main()
        except SystemExit as system_exit:
            error = system_exit.code
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(error=error, stdout=stdout, stderr=stderr)

    return run_main
