// One warp for each program, constant vector and chunk of rows. `parameters` is null, or (parameters, vector_count).
// `partial_sums` is (chunks, programs, vector_count). A row of weight 0 is skipped, even if its value is not finite.
extern "C" __global__ void sum_losses(
    const Program* programs, Index program_count, const Instruction* instructions, const T* tile, Index tile_stride,
    Index row_count, Index chunk_rows, const double* parameters, const Index* parameter_offsets, Index vector_count,
    Literals literals, double* partial_sums) {
    Index sum_index = get_warp_index(), sum_count = program_count * vector_count;
    if (sum_index >= sum_count) return;
    Index program_index = parameters ? sum_index / vector_count : sum_index;
    Program program = programs[program_index];
    if (parameters) parameters += (parameter_offsets[program_index] - program_index) * vector_count + sum_index;
    int start = blockIdx.y * chunk_rows, stop = start + chunk_rows < row_count ? start + chunk_rows : row_count;
    double total = 0;
    for (int first_row = start; first_row < stop; first_row += STEP_ROWS) {
        const T* step = tile + first_row;
        Rows predictions = run_on_tile(instructions, program, step, tile_stride, {parameters, vector_count});
        Rows targets = Rows::load(step + TARGET_COLUMN * tile_stride), weights = Rows::load(step + WEIGHT_COLUMN * tile_stride);
        T step_total = 0;
        FOR_EACH_ROW {
            T weighted_loss = weights.at[i] * compute_loss(literals, predictions.at[i], targets.at[i]);
            step_total += weights.at[i] > 0 ? weighted_loss : 0;
        }
        total += step_total;
    }
    total = sum_over_warp(total);
    if (get_lane() == 0) partial_sums[blockIdx.y * sum_count + sum_index] = total;
}
