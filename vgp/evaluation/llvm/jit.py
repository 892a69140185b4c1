"""Compile LLVM IR to machine code for this processor, and load it."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from threading import Lock

import llvmlite.binding as llvm

from vgp.evaluation.code_cache import hash_key, load_or_compile

_LOCK = Lock()


def get_function_address(description: object, generate_ir: Callable[[int], tuple[str, str]]) -> int:
    """Return the address of the function that `description` identifies.

    If it is not cached, `generate_ir(vector_bytes)` returns a module's IR and the function's name in it.
    """
    with _LOCK:
        return _get_compiler().get_function_address(description, generate_ir)


class JitCompiler:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # As in Numba: a named processor implies its features.
        cpu = os.environ.get("NUMBA_CPU_NAME")
        cpu, features = (cpu, "") if cpu else (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
        # Vectors span two registers, so that two dependency chains overlap.
        self._vector_bytes = 128 if "+avx512f" in features else 64 if "+avx" in features else 32
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self._target, engine_target = (target.create_target_machine(cpu, features, jit=True) for _ in range(2))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), engine_target)
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
        self._key = self._target.triple, cpu, features, llvm.llvm_version_info, hashlib.sha256(sources).hexdigest()
        self._addresses: dict[str, int] = {}

    def get_function_address(self, description: object, generate_ir: Callable[[int], tuple[str, str]]) -> int:
        name = f"vgp_{hash_key((self._key, description))}"
        if name not in self._addresses:
            code = load_or_compile(name, lambda: self._compile_module(name, *generate_ir(self._vector_bytes)))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._addresses[name] = self._engine.get_function_address(name)
        return self._addresses[name]

    def _compile_module(self, name: str, ir_text: str, entry_name: str) -> bytes:
        module = llvm.parse_assembly(ir_text)
        module.triple, module.data_layout = self._target.triple, str(self._target.target_data)
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name == entry_name:
                symbol.name = name
            elif not symbol.is_declaration:
                symbol.linkage = "internal"  # so that unused symbols are eliminated
        module.verify()
        builder = llvm.create_pass_builder(self._target, llvm.create_pipeline_tuning_options(speed_level=1))
        builder.getModulePassManager().run(module, builder)
        return bytes(self._target.emit_object(module))


_get_compiler = cache(JitCompiler)
