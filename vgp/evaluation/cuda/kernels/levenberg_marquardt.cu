// Levenberg-Marquardt with one warp for each tree, from the first iteration to the last. Jacobians come from a reverse
// sweep over one step of rows at a time. The normal equations are accumulated and solved in double precision.

// The fields of DampingSchedule in Python, and the convergence thresholds.
struct Options {
    double initial_damping, damping_divisor, damping_multiplier, min_damping, max_damping, ridge;
    double relative_tolerance, absolute_tolerance, iteration_count;
};

#define FOR_EACH_PARAMETER(k) for (int k = get_lane(); k < parameter_count; k += WARP_SIZE)

struct Evaluation {
    double mean_loss, mean_absolute_error;
};

struct TreeSolver {
    const Dataset& dataset;
    const Literals& literals;
    const Instruction* instructions;
    int length, parameter_count;
    T *partials, *jacobian;
    double *equations, *factorization, *scales, *trial;  // the matrices have the negative gradient as a last column

    __device__ double& get_element(double* matrix, int row, int column) const {
        return matrix[Index(row) * (parameter_count + 1) + column];
    }

    // Return the loss at `parameters`. Given their `known` evaluation, build the normal equations there too.
    __device__ __noinline__ Evaluation evaluate(const double* parameters, const Evaluation* known) const {
        if (known) FOR_EACH_PARAMETER(k) for (int j = 0; j <= parameter_count; j++) get_element(equations, k, j) = 0;
        double loss_sum = 0, error_sum = 0;
        for (Index first_row = 0; first_row < dataset.row_count; first_row += STEP_ROWS) {
            auto load_column = [&](int column) {
                Rows values;
                FOR_EACH_ROW values.at[i] = dataset.load_variable(first_row + Rows::get_row(i), column);
                return values;
            };
            Rows predictions = run_program(instructions, length, load_column, {parameters, 1}, known ? partials : nullptr);
            Rows weights, negative_gradients = {}, hessian_weights = {};
            FOR_EACH_ROW {
                Index row = first_row + Rows::get_row(i);
                T prediction = predictions.at[i], target = dataset.load_target(row);
                T weight = weights.at[i] = dataset.load_weight(row);
                if (!(weight > 0)) continue;
                loss_sum += weight * compute_loss(literals, prediction, target);
                error_sum += fabs(prediction - target);
                if (!known) continue;
                negative_gradients.at[i] = -weight * compute_gradient(literals, prediction, target);
                hessian_weights.at[i] = weight * compute_curvature(literals, prediction, target, known->mean_absolute_error);
            }
            if (!known) continue;
            backpropagate(weights);
            accumulate_equations(negative_gradients, hessian_weights);
        }
        return {sum_over_warp(loss_sum), sum_over_warp(error_sum) / dataset.row_count};
    }

    __device__ void backpropagate(const Rows& weights) const {
        Rows adjoint, operand_adjoint, stack[MAX_STACK_DEPTH];
        FOR_EACH_ROW adjoint.at[i] = 1;
        for (int position = length - 1; position >= 0; position--) {
            Instruction instruction = instructions[position];
            operand_adjoint = adjoint;
            if (instruction.opcode != LOAD) {
                const T* step = partials + Index(2 * position) * STEP_ROWS;
                Rows accumulator_partial = Rows::load(step), operand_partial = Rows::load(step + STEP_ROWS);
                FOR_EACH_ROW adjoint.at[i] *= accumulator_partial.at[i], operand_adjoint.at[i] *= operand_partial.at[i];
            } else if (instruction.depth) {
                adjoint = stack[instruction.depth - 1];
            }
            if (instruction.source == STACK_OPERAND) stack[instruction.depth] = operand_adjoint;
            if (instruction.source == CONSTANT_OPERAND) {
                FOR_EACH_ROW if (!(weights.at[i] > 0)) operand_adjoint.at[i] = 0;
                operand_adjoint.store(jacobian + Index(instruction.index) * STEP_ROWS);
            }
        }
    }

    // Only the lower triangle is accumulated. Each row of it belongs to one lane.
    __device__ void accumulate_equations(const Rows& negative_gradients, const Rows& hessian_weights) const {
        for (int k = 0; k < parameter_count; k++) {
            Rows derivatives = Rows::load(jacobian + Index(k) * STEP_ROWS);
            for (int j = -1; j <= k; j++) {
                Rows factors = j < 0 ? negative_gradients : Rows::load(jacobian + Index(j) * STEP_ROWS);
                double sum = 0;
                FOR_EACH_ROW sum += double(derivatives.at[i]) * factors.at[i] * (j < 0 ? 1 : hessian_weights.at[i]);
                sum = sum_over_warp(sum);
                if (get_lane() == k % WARP_SIZE) get_element(equations, k, j < 0 ? parameter_count : j) += sum;
            }
        }
    }

    // Set `trial` to `parameters` plus the damped step, by Gauss-Jordan elimination on the system scaled to a unit
    // diagonal. A parameter with a zero or non-finite derivative stays. Return the predicted decrease of the loss.
    __device__ double propose_step(const double* parameters, double diagonal) const {
        FOR_EACH_PARAMETER(k) {
            double square = get_element(equations, k, k);
            bool is_usable = square > 1e-290 && square < 1e290 && isfinite(get_element(equations, k, parameter_count));
            scales[k] = is_usable ? 1 / sqrt(square) : 0;
        }
        __syncwarp();
        FOR_EACH_PARAMETER(k) for (int j = 0; j <= parameter_count; j++) {
            bool is_gradient = j == parameter_count;
            double scale = is_gradient ? 1 : scales[j];
            double element = j > k && !is_gradient ? get_element(equations, j, k) : get_element(equations, k, j);
            get_element(factorization, k, j) = j == k ? diagonal : scale && scales[k] ? element * scales[k] * scale : 0;
        }
        for (int pivot = 0; pivot < parameter_count; pivot++) {
            __syncwarp();
            FOR_EACH_PARAMETER(k) if (k != pivot) {
                double factor = get_element(factorization, k, pivot) / get_element(factorization, pivot, pivot);
                for (int j = pivot + 1; j <= parameter_count; j++)
                    get_element(factorization, k, j) -= factor * get_element(factorization, pivot, j);
            }
        }
        double decrease = 0;
        FOR_EACH_PARAMETER(k) {
            double step = scales[k] * get_element(factorization, k, parameter_count) / get_element(factorization, k, k);
            trial[k] = parameters[k] + step;
            if (scales[k]) decrease += step * get_element(equations, k, parameter_count);
        }
        __syncwarp();
        return sum_over_warp(decrease);
    }

    // Update `parameters` in place, and return their mean loss.
    __device__ double solve(double* parameters, const Options& options) const {
        __syncwarp();
        Evaluation current = evaluate(parameters, nullptr);
        double damping = options.initial_damping;
        bool is_accepted = true;
        for (int iteration = 0; iteration < options.iteration_count && damping < options.max_damping; iteration++) {
            if (!parameter_count || !isfinite(current.mean_loss)) break;
            if (is_accepted) evaluate(parameters, &current);
            double threshold = options.relative_tolerance * fabs(current.mean_loss) + options.absolute_tolerance;
            if (!(propose_step(parameters, 1 + options.ridge + damping) > threshold)) break;
            Evaluation candidate = evaluate(trial, nullptr);
            is_accepted = candidate.mean_loss < current.mean_loss && isfinite(candidate.mean_loss);
            if (is_accepted) {
                current = candidate, damping /= options.damping_divisor;
                FOR_EACH_PARAMETER(k) parameters[k] = trial[k];
            } else {
                damping = fmax(damping * options.damping_multiplier, options.min_damping);
            }
            __syncwarp();
        }
        return current.mean_loss;
    }
};

// Each of `warp_count` warps takes every `warp_count`-th tree, and has its own part of the two scratch arrays.
// `constants` is float64 and holds the starting values on entry.
extern "C" __global__ void fit_constants(
    const Program* programs, Index program_count, const Instruction* instructions, Dataset dataset, Literals literals,
    Options options, Index warp_count, T* row_scratch, Index row_scratch_size, double* matrix_scratch,
    Index matrix_scratch_size, const Index* parameter_offsets, double* constants, double* mean_losses) {
    Index warp = get_warp_index();
    if (warp >= warp_count) return;
    for (Index program_index = warp; program_index < program_count; program_index += warp_count) {
        Program program = programs[program_index];
        Index count = program.parameter_count, matrix_size = count * (count + 1);
        T* rows = row_scratch + warp * row_scratch_size;
        double* matrices = matrix_scratch + warp * matrix_scratch_size;
        TreeSolver solver = {
            dataset, literals, instructions + program.offset, program.length, program.parameter_count,
            rows + count * STEP_ROWS, rows,
            matrices, matrices + matrix_size, matrices + 2 * matrix_size, matrices + 2 * matrix_size + count};
        double mean_loss = solver.solve(constants + parameter_offsets[program_index], options);
        if (get_lane() == 0) mean_losses[program_index] = mean_loss;
    }
}
