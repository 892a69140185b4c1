"""The ranking of the front, the guesses and the catalogue's families by description length."""

import math
from dataclasses import replace

import numpy as np

from vgp.evaluation import Objective
from vgp.evaluation.final_losses import compute_final_losses
from vgp.search import Problem
from vgp.search.description_length import DescriptionLength
from vgp.search.form_search import fit_guess
from vgp.tasks.alternative import Alternative
from vgp.tasks.alternatives.candidate import (
    Candidate,
)
from vgp.tasks.alternatives.catalogue import Family
from vgp.tasks.alternatives.family_fits import fit_catalogue, score_fits
from vgp.tasks.alternatives.matching import assign_families, merge_equal_fits
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import Settings

_MAX_SCORE, _MAX_ALTERNATIVES = 9.0, 10  # of those listed, apart from guesses; the score is a weight ratio of 1e-4


@np.errstate(all="ignore")
def add_alternatives(
    model: RegressionModel, settings: Settings, problem: Problem, reported_objective: Objective
) -> RegressionModel:
    """Return `model` with its `alternatives`. With `terms`, the best of them is put on the front if it is not there.

    `problem` and `reported_objective` are those that `build_regression_model` made `model` from.
    """
    if settings.catalogue is None or settings.form is not None or not model.front:
        return model
    criterion, rng = DescriptionLength.from_objective(problem.objective), np.random.default_rng(problem.seed)
    members = list(map(Candidate, model.description_lengths, model.front))
    fits = fit_catalogue(settings, problem, criterion, members)
    for text, template in zip(settings.guesses or (), problem.guesses, strict=False):
        guess, constants = Family(None, str(text), template), fit_guess(rng, problem, template).constants
        fits.append(Candidate(math.inf, model.expression, guess, constants, is_guess=True))
    fits = merge_equal_fits(problem, score_fits(settings, problem, criterion, fits))
    ranked = sorted(assign_families(problem, criterion, members, fits), key=lambda candidate: candidate.length)
    lengths = {candidate.expression: candidate.length for candidate in reversed(ranked)}
    if settings.uses_terms:
        model = replace(model, description_lengths=tuple(lengths.get(each.expression, each.length) for each in members))
        model = _insert_formula(model, problem, reported_objective, ranked[0])

    scores = np.array([candidate.length - ranked[0].length for candidate in ranked]) * criterion.row_count / 2
    is_listed = (scores < _MAX_SCORE) & (np.arange(len(ranked)) < _MAX_ALTERNATIVES)
    listed = np.flatnonzero(is_listed | [candidate.is_guess for candidate in ranked])
    weights = np.exp(-scores) / np.exp(-scores[listed]).sum()
    alternatives = (_build_alternative(ranked[index], weights.item(index), scores.item(index)) for index in listed)
    return replace(model, alternatives=tuple(alternatives))


def _insert_formula(model: RegressionModel, problem: Problem, objective: Objective, best: Candidate) -> RegressionModel:
    """Put `best` on the front, in place of the formulas that it dominates or that dominate it."""
    if best.expression in model.front:
        return model
    formulas = problem.build_population([best.expression.nodes])
    loss = objective.loss.transform_mean(compute_final_losses(formulas, problem.X, objective)).item()
    checker = problem.checker
    size = (checker.compute_complexities(formulas.store, formulas.roots) if checker else formulas.sizes).item()
    rows = zip(model.sizes, model.losses, model.description_lengths, model.front, strict=True)
    kept = [row for row in rows if (row[0] - size) * np.sign(row[1] - loss) < 0]
    sizes, losses, lengths, front = zip(*sorted([*kept, (size, loss, best.length, best.expression)]), strict=True)
    weighted_sizes = sizes if sizes != tuple(formula.size for formula in front) else ()
    return replace(model, front=front, losses=losses, description_lengths=lengths, weighted_sizes=weighted_sizes)


def _build_alternative(candidate: Candidate, weight: float, score: float) -> Alternative:
    _, expression, family, _, is_guess, uncertainty = candidate
    if family is None:
        return Alternative(expression, weight, score)
    names, estimates = (uncertainty.names, uncertainty.constants) if uncertainty else ((), ())
    return Alternative(expression, weight, score, family.name, family.form, is_guess, names, estimates)
