"""LLVM vectors with Python's operators, which emit the corresponding instructions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

INDEX, POINTER = ir.IntType(64), ir.PointerType()
FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
_ALIGN_1 = ir.IntType(32)(1)
_BinaryMethod = Callable[["SimdVector", "SimdVector | float"], "SimdVector"]


def _build_instruction_method(on_floats: str | None, on_integers: str | None, reflected: bool = False) -> _BinaryMethod:
    def emit_operation(self: SimdVector, other: SimdVector | float) -> SimdVector:
        a, b = self.value, self.broadcast(other).value
        emit = getattr(self.builder, str(on_floats if self.is_float else on_integers))
        return self.wrap(emit(b, a) if reflected else emit(a, b))

    return emit_operation


def _build_comparison_method(symbol: str) -> _BinaryMethod:
    def emit_operation(self: SimdVector, other: SimdVector | float) -> SimdVector:
        on_floats = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        compare = on_floats if self.is_float else self.builder.icmp_signed
        return self.wrap(compare(symbol, self.value, self.broadcast(other).value))

    return emit_operation


@dataclass(frozen=True, eq=False)
class SimdVector:
    """A vector of floats, integers or booleans. A Python number as the other operand is broadcast to every lane."""

    builder: Any
    value: Any

    __add__, __radd__ = _build_instruction_method("fadd", "add"), _build_instruction_method("fadd", "add", True)
    __sub__, __rsub__ = _build_instruction_method("fsub", "sub"), _build_instruction_method("fsub", "sub", True)
    __mul__, __rmul__ = _build_instruction_method("fmul", "mul"), _build_instruction_method("fmul", "mul", True)
    __truediv__, __rtruediv__ = _build_instruction_method("fdiv", None), _build_instruction_method("fdiv", None, True)
    __and__, __or__, __xor__ = (_build_instruction_method(None, name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _build_instruction_method(None, "shl"), _build_instruction_method(None, "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_build_comparison_method, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _build_comparison_method("=="), _build_comparison_method("!=")  # type: ignore[assignment]

    def __neg__(self) -> SimdVector:
        return self.wrap(self.builder.fneg(self.value))

    def __invert__(self) -> SimdVector:
        return self.wrap(self.builder.not_(self.value))

    def __abs__(self) -> SimdVector:
        return self.call_intrinsic("fabs")

    @property
    def lane_count(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.value.type.element, ir.IntType)

    @property
    def finfo(self) -> Any:
        return np.finfo(np.float32 if self.value.type.element == FLOATS["float32"] else np.float64)

    def wrap(self, value: Any) -> SimdVector:
        return SimdVector(self.builder, value)

    def broadcast(self, other: SimdVector | float) -> SimdVector:
        if isinstance(other, SimdVector):
            return other
        return self.splat(self.value.type.element(float(other) if self.is_float else int(other)))

    def splat(self, scalar: Any) -> SimdVector:
        """One LLVM scalar in every lane."""
        empty = self._get_vector_type(scalar.type)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, INDEX(0))
        return self.wrap(self.builder.shuffle_vector(first, empty, self._get_vector_type(ir.IntType(32))(None)))

    def call_intrinsic(self, name: str, *others: SimdVector | float) -> SimdVector:
        arguments = [self.broadcast(argument).value for argument in (self, *others)]
        vector = self.value.type
        return self.wrap(self.call(f"llvm.{name}.{_get_intrinsic_suffix(vector)}", vector, *arguments))

    def fma(self, factor: SimdVector | float, addend: SimdVector | float) -> SimdVector:
        """`self * factor + addend`, rounded once."""
        return self.call_intrinsic("fma", factor, addend)

    def call_libm(self, name: str, *others: SimdVector) -> SimdVector:
        """Call a function of the C math library on each lane."""
        result, name = self.value, name + "f" * (self.finfo.bits == 32)
        for lane in map(INDEX, range(self.lane_count)):
            arguments = [self.builder.extract_element(argument.value, lane) for argument in (self, *others)]
            result = self.builder.insert_element(result, self.call(name, arguments[0].type, *arguments), lane)
        return self.wrap(result)

    def call(self, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
        module, signature = self.builder.module, ir.FunctionType(return_type, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments, **options)

    def cast(self, instruction: str, element: Any) -> SimdVector:
        return self.wrap(getattr(self.builder, instruction)(self.value, self._get_vector_type(element)))

    def bitcast_to_int(self) -> SimdVector:
        return self.cast("bitcast", ir.IntType(self.finfo.bits))

    def bitcast_to_float(self) -> SimdVector:
        """The inverse of `bitcast_to_int`."""
        return self.cast("bitcast", FLOATS[f"float{self.value.type.element.width}"])

    def to_float(self) -> SimdVector:
        """Convert small integers to floats of their width, through 32 bits, which every vector unit can convert."""
        return self.cast("trunc", ir.IntType(32)).cast("sitofp", FLOATS[f"float{self.value.type.element.width}"])

    def where(self, if_true: SimdVector | float, if_false: SimdVector | float) -> SimdVector:
        vector = if_true if isinstance(if_true, SimdVector) else if_false
        assert isinstance(vector, SimdVector)
        branches = vector.broadcast(if_true).value, vector.broadcast(if_false).value
        return self.wrap(self.builder.select(self.value, *branches))

    def select_unlikely(
        self, compute: Callable[[], Sequence[SimdVector]], defaults: Sequence[SimdVector]
    ) -> list[SimdVector]:
        """`where` for several values, with `compute` skipped unless a lane needs it."""
        builder, entry_block = self.builder, self.builder.block
        flags = builder.bitcast(self.value, ir.IntType(self.lane_count))
        with builder.if_then(builder.icmp_unsigned("!=", flags, flags.type(0)), likely=False):
            selected = [self.where(a, b) for a, b in zip(compute(), defaults, strict=True)]
            unlikely_block = builder.block
        results = [self.wrap(builder.phi(default.value.type)) for default in defaults]
        for result, skipped, computed in zip(results, defaults, selected, strict=True):
            result.value.add_incoming(skipped.value, entry_block)
            result.value.add_incoming(computed.value, unlikely_block)
        return results

    # The memory methods are called on a mask, and do not access the lanes that it leaves unset.

    def load(self, address: Any, element: Any) -> SimdVector:
        vector, pointer = self._get_vector_type(element), self.builder.inttoptr(address, POINTER)
        name = f"llvm.masked.load.{_get_intrinsic_suffix(vector)}.p0"
        return self.wrap(self.call(name, vector, pointer, _ALIGN_1, self.value, vector(None)))

    def gather(self, addresses: SimdVector, element: Any) -> SimdVector:
        vector, pointers = self._get_vector_type(element), addresses.cast("inttoptr", POINTER).value
        name = f"llvm.masked.gather.{_get_intrinsic_suffix(vector)}.v{self.lane_count}p0"
        return self.wrap(self.call(name, vector, pointers, _ALIGN_1, self.value, vector(None)))

    def store(self, address: Any, values: SimdVector) -> None:
        name = f"llvm.masked.store.{_get_intrinsic_suffix(values.value.type)}.p0"
        self.call(name, ir.VoidType(), values.value, self.builder.inttoptr(address, POINTER), _ALIGN_1, self.value)

    def gather_table_rows(self, name: str, table: np.ndarray[Any, Any], rows: SimdVector) -> list[SimdVector]:
        """Return each column of a constant table at these `rows`."""
        module = self.builder.module
        if name not in module.globals:
            content = ir.ArrayType(ir.IntType(8), table.nbytes)(bytearray(table.tobytes()))
            variable = ir.GlobalVariable(module, content.type, name)
            variable.initializer, variable.linkage, variable.global_constant = content, "private", True
        start = self.splat(self.builder.ptrtoint(module.globals[name], INDEX))
        addresses = start + rows.cast("sext", INDEX) * table.strides[0]
        offsets = range(0, table.strides[0], table.itemsize)
        return [self.gather(addresses + offset, FLOATS[table.dtype.name]) for offset in offsets]

    def sum(self) -> Any:
        """Return the sum of the lanes as an LLVM scalar."""
        name, element = f"llvm.vector.reduce.fadd.{_get_intrinsic_suffix(self.value.type)}", self.value.type.element
        return self.call(name, element, element(0.0), self.value, fastmath=("reassoc",))

    def _get_vector_type(self, element: Any) -> Any:
        return ir.VectorType(element, self.lane_count)


def _get_intrinsic_suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"
