"""The export methods that formulas, models and estimators share."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from vgp.expressions.exports.c import to_c
from vgp.expressions.exports.excel import to_excel
from vgp.expressions.exports.fortran import to_fortran
from vgp.expressions.exports.matlab import to_matlab
from vgp.expressions.exports.model import ExportModel
from vgp.expressions.exports.python import to_python
from vgp.expressions.exports.trainable import to_jax, to_torch


class SourceFile(NamedTuple):
    """The `language` and the `name` of a file, and the function that generates its text."""

    language: str
    name: str
    generate: Callable[[ExportModel], str]


def list_source_files(stem: str = "formula") -> list[SourceFile]:
    """Return a file whose name starts with the identifier `stem` for each programming language."""
    return [
        SourceFile("Python", f"{stem}.py", to_python),
        SourceFile("C", f"{stem}.c", to_c),
        SourceFile("Fortran", f"{stem}.f90", partial(to_fortran, name=stem)),
        SourceFile("MATLAB", f"{stem}.m", partial(to_matlab, name=stem)),
        SourceFile("PyTorch", f"{stem}_torch.py", to_torch),
        SourceFile("JAX", f"{stem}_jax.py", to_jax),
    ]


class CodeExports[Source]:
    """A mixin with one method for each language. `Source` is `str`, or also a list of them for several targets."""

    def _generate_code(self, generate: Callable[[ExportModel], str]) -> Source:
        """Return the result of `generate` for the `ExportModel` of this object."""
        raise NotImplementedError

    def to_python(self) -> Source:
        """Export to Python.

        Returns
        -------
        str
            The source of a module that depends only on NumPy. It defines ``predict(X)``, with ``predict_proba`` and
            ``log_odds`` for a classifier, or ``transform(X)`` for a transformer.
        """
        return self._generate_code(to_python)

    def to_c(self) -> Source:
        """Export to C.

        Returns
        -------
        str
            C99 source that defines ``predict_row``, or ``transform_row`` for a transformer. Link it with ``-lm``.
        """
        return self._generate_code(to_c)

    def to_fortran(self, name: str = "formula") -> Source:
        """Export to Fortran.

        Parameters
        ----------
        name : str, default="formula"
            The name of the module.

        Returns
        -------
        str
            A Fortran 2008 module that defines ``predict_row``, or ``transform_row`` for a transformer.
        """
        return self._generate_code(partial(to_fortran, name=name))

    def to_matlab(self, name: str = "formula") -> Source:
        """Export to MATLAB and GNU Octave.

        Parameters
        ----------
        name : str, default="formula"
            The name of the function, which must also be that of its file.

        Returns
        -------
        str
            The source of a function file that evaluates each row of a matrix.
        """
        return self._generate_code(partial(to_matlab, name=name))

    def to_excel(self) -> Source:
        """Export to Excel and LibreOffice Calc.

        Returns
        -------
        str
            A cell formula that reads the inputs from A2, B2 and so on. If it takes several cells, their formulas are
            separated by tabs, and must be pasted into row 2 right after the last input.
        """
        return self._generate_code(to_excel)

    def to_torch(self) -> Source:
        """Export to PyTorch, with trainable constants.

        Returns
        -------
        str
            The source of a module with the functions of `to_python`, and the ``torch.nn.Module`` ``Formula``.
        """
        return self._generate_code(to_torch)

    def to_jax(self) -> Source:
        """Export to JAX, with trainable constants.

        Returns
        -------
        str
            The source of a module with the functions of `to_python`, which have the further parameter ``constants``.
        """
        return self._generate_code(to_jax)


class ExportableModel(CodeExports[str]):
    """A formula or a fitted model that has one `ExportModel`."""

    @property
    def export_model(self) -> ExportModel:
        """The description from which the code exports are generated."""
        raise NotImplementedError

    def _generate_code(self, generate: Callable[[ExportModel], str]) -> str:
        return generate(self.export_model)
