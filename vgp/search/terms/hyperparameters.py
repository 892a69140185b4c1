"""The tuned constants of the `terms` algorithm."""

import math
from dataclasses import dataclass

from vgp.search.terms.basis_functions import BASIS_FUNCTIONS, BasisFunction


@dataclass(frozen=True)
class Hyperparameters:
    """The tuned constants of `Terms`, other than the dictionary sizes and costs in `schedule`.

    "Unexplained" is the unexplained variance, 1 - R² for squared error. A penalty in "log loss" is added to the
    logarithm of the loss; one in "nodes" is first multiplied by `DescriptionLength.node_penalty`.
    """

    basis_functions: tuple[BasisFunction, ...] = BASIS_FUNCTIONS
    noise_threshold: float = 1e-2  # unexplained; above it the data count as noisy

    # Row sample
    initial_rows: int = 1000
    sample_growth_interval: int = 20  # generations until the first doubling; each later interval is twice as long
    weak_signal_threshold: float = 0.3  # unexplained; above it the sample grows early
    weak_signal_generation: int = 5
    weak_signal_rows: int = 4000
    max_sample_cells: int = 4_000_000

    # Stopping
    min_improvement: float = 0.1  # log loss; a smaller gain does not prolong the search after an exact fit
    max_stagnant_generations: int = 35  # without the gain of one node
    stagnant_generations_per_node: int = 3  # added for each node of the best formula
    explained_stagnation_factor: float = 0.6  # on that limit, if a short formula leaves normal residuals
    exact_loss_factor: float = 100.0  # times `DescriptionLength.floor`
    # (maximum size, generations per node) for which a shorter formula is sought after an exact fit
    exact_fit_delays: tuple[tuple[float, int], ...] = ((5, 0), (30, 1), (math.inf, 5))
    near_exact_threshold: float = 1e-10  # unexplained; the residual may be input rounding or a small missing term
    near_exact_delay: int = 25  # generations

    # Penalties
    uses_leave_one_out: bool = True  # whether the loss is multiplied by its estimated leave-one-out ratio
    interpolation_factor: float = 0.02  # the scored unexplained is at least this ** (residual degrees of freedom - 1)
    singularity_penalty: float = math.log(1.5)  # log loss
    input_margin: float = 0.25  # the fraction of a column's range by which new rows may lie outside it
    extrapolation_penalty: float = math.log(1.5)  # log loss; the maximum for moderate growth outside the data
    extrapolation_distance: float = 0.5  # the maximum fraction of the distance between two rows
    extrapolation_margin: float = 1.0  # the fraction of the target's range by which predictions may leave it
    extrapolation_rows: int = 256
    divergence_threshold: float = 8.0  # the rise in log loss on extrapolated rows that counts as divergence
    divergence_scale: float = 5.0  # the rise beyond `divergence_threshold` is divided by this to give a penalty
    spike_penalty: float = math.log(1.5)  # log loss, for a candidate that is concentrated on a few rows
    spike_threshold: float = 0.15  # its sum of fourth powers at unit norm: about seven rows
    function_penalty: float = 0.25  # nodes
    nesting_penalty: float = 1.0  # nodes, for a function of an argument that already has a penalty
    exponent_penalty: float = 0.25  # nodes per unit of an exponent that is not a multiple of 1/2
    frequency_penalty: float = 1.5  # nodes per doubling of a sinusoid's cycle count
    aliasing_penalty: float = 20.0  # nodes, for a sinusoid with more than `max_cycles_per_row`
    max_cycles_per_row: float = 0.65  # the Nyquist limit, over the range with its margin
    product_penalty: float = 0.25  # nodes per node of a product beyond `free_product_size`
    free_product_size: int = 7
    linear_discount: float = 2.0  # nodes, for a variable times a coefficient
    free_column_count: int = 16  # with more columns, each use of a variable costs log(columns / this) nats twice

    # Iterated local search
    initial_size_penalty: float = 0.02  # log loss per node
    size_penalty_decay: float = 0.6  # per rejected move
    min_size_penalty: float = 0.5  # nodes; below 1, so that the search can pass through oversized models
    max_rejections: int = 2  # consecutive, before a perturbation
    factor_removal_probability: float = 0.4  # that a perturbation removes one factor of a term, not the whole term
    migration_stagnation: int = 8  # moves until an island adopts the best model of all islands
    restart_stagnation: int = 6  # moves until an island restarts, on data without noise
    restart_size: int = 36  # nodes; on data without noise, an island with a larger model restarts
    restart_size_limits: tuple[int, int] = (12, 33)  # the half-open range of the size limit after a restart
    float64_threshold: float = 1e-3  # unexplained; below it moves are scored in float64, not float32
    move_iterations: int = 4  # of Levenberg-Marquardt
    noisy_move_iterations: int = 1
    sampled_moves: int = 5  # per model
    # The cumulative probabilities that a move multiplies a term, multiplies a term less one factor, scales a term, or
    # shifts a subtree. Otherwise it scales a subtree.
    move_thresholds: tuple[float, float, float, float] = (0.25, 0.5, 0.7, 0.9)
    fitted_moves: int = 3  # per model
    min_gain_fraction: float = 0.6  # of the best move's estimated gain in log loss, for another move to be fitted
    inspected_moves: int = 15  # per model; `fitted_moves` are chosen among these
    elite_moves: int = 5  # per model; their candidates become elite
    max_elite_candidates: int = 40

    # Work units. The number that can run at once grows with the generation, since a young search needs depth.
    serial_generations: int = 16  # with one group of islands; a unit gains one batch of candidates per such interval
    group_growth_generations: int = 6  # there are n groups from n**2 times this many generations
    max_groups: int = 64
    stage_lookahead: int = 18  # the generations of local search whose stage budget may be spent in advance
    max_unit_iterations: int = 6
    max_unit_rows: int = 8000  # iterations times rows, which bounds the duration of a unit

    # Candidate terms
    iterations_per_candidate_batch: int = 3  # within a unit
    generated_candidates: int = 450  # per batch
    sampler_count: int = 14  # per batch; a few large calls are faster than many small ones
    mutant_count: int = 100
    hoist_probability: float = 0.7  # that a mutation replaces a subtree by one of its children
    variable_mutation_probability: float = 0.6  # that another mutation inserts a variable, not any operand
    operand_variables: int = 40
    operand_subtrees: int = 60
    operand_pairs: int = 4
    # Of variables, subtrees, current terms, elite candidates and pairs of variables.
    operand_weights: tuple[float, ...] = (1.0, 1.0, 0.5, 0.3, 0.25)
    operand_sample_rows: int = 48
    max_candidate_variables: int = 1000

    # Periodogram
    periodogram_variables: int = 3  # per batch of candidates
    quotient_probability: float = 0.3  # that the additional argument is a quotient of variables, not a product
    min_cycles: float = 1.5
    max_cycles: int = 1024
    min_peak_power: float = 0.15  # as a fraction of the residual variance
    false_alarm_probability: float = 1e-4  # per frequency
    alias_tolerance: float = 0.9  # of the peaks with this fraction of the maximum power, the slowest is taken

    # Regression stages
    # (maximum unexplained, generations until the stages get as much work as the local search)
    stage_ramps: tuple[tuple[float, int], ...] = ((5e-4, 1), (5e-3, 40), (0.1, 300), (math.inf, 1200))
    # The ramp and the maximum increment while the residuals look like an approximation error
    structured_ramp: int = 6
    structured_increment: float = 3.0
    mostly_noise_threshold: float = 0.6  # unexplained by the linear fit; above it, stages on measured data are deferred
    deferred_stage_budget: float = -0.1  # the initial budget then, which becomes positive after about 25 generations
    max_final_size: int = 15  # the stages pause after an exact formula of up to this size
    measured_ramp_factor: int = 3  # on the ramp, for noisy measurements with few digits
    low_dimension: int = 2  # with at most this many variables, the ramp is at most `low_dimension_ramp`
    low_dimension_ramp: int = 20
    max_stage_budget_increment: float = 2.0  # per generation of local search
    repeat_slowdown: int = 3  # the increment is divided by 1 + this * (completed passes over the schedule)
    max_stage_variables: int = 10
    max_angle: float = 30.0  # a variable of larger magnitude is no argument of exp, sin or cos without a rate
    linear_beam_columns: int = 60_000  # beam width times dictionary size
    nonlinear_beam_columns: int = 300_000
    max_approximate_terms: int = 6  # a longer sum is kept only if exact, since enough monomials approximate anything
    max_exact_terms: int = 14
    linear_results: int = 4  # per beam level, and per stage
    nonlinear_fits: tuple[int, ...] = (40, 24, 12)  # the numbers of fitted subsets of 1, 2 and 3 terms
    nonlinear_iterations: tuple[int, int] = (8, 15)  # with the trainable constants, then with all constants
    max_pivot_ratio: float = 0.2  # a QR pivot this much smaller than all earlier ones indicates an implicit relation
    min_migration_gain: float = 0.5  # log loss; an inaccurate result that gains this much restarts an island too
    rounded_results: int = 2  # per stage
    rounding_margin: int = 20  # nodes; a result further from the best description length is not rounded

    # Polishing
    refit_iterations: int = 12
    rounding_passes: int = 4
    polishing_batch_cells: int = 400_000  # nodes times rows

    # Shape constraints. Each round of a repair has the next margin; see `constrain_coefficients`.
    shape_margins: tuple[float, ...] = (0.002, 0.01)
