"""The repair of formulas that violate the shape constraints, by cutting planes on their outer coefficients."""

import numpy as np

from vgp.arrays import Ints
from vgp.search.prior.shapes import ShapeChecker
from vgp.search.terms.additive_model import split_into_terms
from vgp.search.terms.context import SearchContext
from vgp.search.terms.shape_fitting import constrain_coefficients


def repair_formulas(context: SearchContext, roots: Ints) -> Ints:
    """Return `roots`, with other coefficients in those that lack a proof. A formula whose repair fails is unchanged."""
    if not (shapes := context.shapes):
        return roots
    pairs = zip(roots.tolist(), shapes.verify_formulas(context.store, roots), strict=True)
    return np.array([root if is_valid else _repair_formula(context, shapes, root) for root, is_valid in pairs], np.intp)


def _repair_formula(context: SearchContext, shapes: ShapeChecker, root: int) -> int:
    """Refit `root` with growing margins, and add the counterexample of each failed proof to the probes."""
    store, model, all_probes = context.store, split_into_terms(context, root), [shapes.probes]
    repaired = root
    for margin in context.params.shape_margins:
        passes_probes = shapes.screen_formulas(store, np.array([repaired]))[0]
        if passes_probes and (point := shapes.find_counterexample(store.extract_tree(repaired))):
            all_probes.append(shapes.build_probes(point))
        _, coefficients, loss = next(constrain_coefficients(context, [model[:3]], all_probes, margin))
        if not np.isfinite(loss):
            break
        repaired = model._replace(coefficients=coefficients[:-1], offset=coefficients.item(-1)).build_formula(store)
        if shapes.verify_formulas(store, np.array([repaired]))[0]:
            return repaired
    return root
