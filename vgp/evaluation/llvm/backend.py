"""The back end whose evaluator is `LlvmEvaluator`."""

from vgp.evaluation.llvm import interpreters
from vgp.evaluation.llvm.native import NativeFunction
from vgp.evaluation.numpy_backend import NumpyBackend

_INTERPRETERS = [value for value in vars(interpreters).values() if isinstance(value, NativeFunction)]


class NumbaBackend(NumpyBackend):
    precisions = ("float64", "float32")
    caches_values = False
    tile_rows = 512  # a kernel call takes nanoseconds, so a tile can be small

    def __init__(self) -> None:
        super().__init__()
        self.name, self.compiled_loops = "numba", {loop.function: loop for loop in _INTERPRETERS}
        for interpreter in _INTERPRETERS:  # only these need Numba, so a broken installation fails here or never
            interpreter.load()
