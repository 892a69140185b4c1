"""The best formula of each size by score, which unlike the loss includes the penalties."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Population
from vgp.search.pareto import find_nondominated
from vgp.search.terms.additive_model import AdditiveModel
from vgp.search.terms.context import SearchContext
from vgp.search.terms.scoring import compute_constraint_penalties, score_formulas
from vgp.search.terms.shape_repair import repair_formulas


class Archive(NamedTuple):
    """The Pareto front of size and score, by increasing size. Methods return a new archive."""

    formulas: Population
    losses: Floats  # mean losses
    scores: Floats

    @classmethod
    def from_formulas(cls, context: SearchContext, formulas: Population) -> Archive:
        """Evaluate and score `formulas` on the rows of `context`."""
        empty = cls(formulas[:0], np.empty(0), np.empty(0))
        return empty.add_formulas(context, formulas.roots, context.compute_mean_losses(formulas.roots))

    def add_formulas(self, context: SearchContext, roots: Ints, losses: Floats) -> Archive:
        """Score and merge the formulas `roots`, which have these mean `losses`."""
        scores = score_formulas(context, roots, losses) + compute_constraint_penalties(context, roots)
        return self._merge(context, roots, losses, scores)

    def add_models(self, context: SearchContext, models: Sequence[AdditiveModel]) -> Archive:
        """Merge fitted `models`. Only those that improve on the archive are converted to trees."""
        thresholds, sizes = np.append(np.inf, self.scores) - 1e-9, self.formulas.sizes
        better = [
            model
            for model in models
            if model.score < thresholds[sizes.searchsorted(model.compute_size(context.store), "right")]
        ]
        roots = np.array([model.build_formula(context.store) for model in better], np.intp)
        losses, scores = np.array([model.loss for model in better]), np.array([model.score for model in better])
        return self._merge(context, roots, losses, scores)

    def add_entries(self, context: SearchContext, entries: Archive) -> Archive:
        """Merge `entries`, which were scored on the same rows and may be in another store."""
        return self._merge(context, entries.formulas.move_to_store(context.store).roots, entries.losses, entries.scores)

    def select_new_entries(self, previous: Archive) -> Archive | None:
        """Return the members that `previous`, an earlier archive in the same store, lacks; None if there are none."""
        is_new = (
            (self.formulas.roots[:, None] != previous.formulas.roots) | (self.scores[:, None] != previous.scores)
        ).all(axis=1)
        return Archive(self.formulas[is_new], self.losses[is_new], self.scores[is_new]) if is_new.any() else None

    def compute_lengths(self, context: SearchContext) -> Floats:
        """Return the description length of each member."""
        return self.scores + context.description_length.node_penalty * self.formulas.sizes

    def find_best(self, context: SearchContext) -> tuple[int, float]:
        """Return the index and the description length of the member with the shortest description."""
        lengths = self.compute_lengths(context)
        return int(lengths.argmin()), float(lengths.min())

    def compute_unexplained_variance(self, context: SearchContext) -> float:
        """Return the unexplained variance of the member with the shortest description."""
        return context.description_length.compute_unexplained_variance(self.losses[self.find_best(context)[0]])

    def _merge(self, context: SearchContext, roots: Ints, losses: Floats, scores: Floats) -> Archive:
        formulas = self.formulas.with_roots(np.concatenate((self.formulas.roots, roots)))
        losses, scores = np.append(self.losses, losses), np.append(self.scores, scores)
        sizes = formulas.sizes
        kept = find_nondominated(sizes, np.where(sizes <= context.analyzer.size_limit, scores, np.inf))
        if (
            context.shapes
            and not (is_valid := context.shapes.verify_formulas(context.store, formulas.roots[kept])).all()
        ):
            # Keep the new members that have a proof or can be repaired. The dominated candidates are not examined.
            roots, new = repair_formulas(context, formulas.roots[kept[~is_valid]]), kept[is_valid]
            roots = roots[context.shapes.verify_formulas(context.store, roots)]
            archive = self._merge(context, formulas.roots[new], losses[new], scores[new])
            return archive.add_formulas(context, roots, context.compute_mean_losses(roots)) if len(roots) else archive
        return Archive(formulas[kept], losses[kept], scores[kept])
