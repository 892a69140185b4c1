"""The default search: iterated local search over additive models, interleaved with sparse regression.

================================================  ==================================================================
`algorithm`, `hyperparameters`                    the generation loop and its tuned constants
`work_units`, `unit_runner`                       the independent parts of a search, and their execution in workers
`context`, `analysis`, `scoring`, `archive`       the row sample, static analysis, penalties and the best formulas
`additive_model`, `polishing`                     fitting, simplification and rounding
`basis_functions`, `operands`                     the functions that terms are built from
`local_search`, `candidates`, `periodogram`,      iterated local search
`moves`, `move_scoring`
`schedule`, `regression_stage`, `dictionary`,     sparse regression on enumerated terms
`sparse_regression`, `target_transforms`,
`variable_reduction`
================================================  ==================================================================
"""

from vgp.search.terms.algorithm import Terms

__all__ = ["Terms"]
