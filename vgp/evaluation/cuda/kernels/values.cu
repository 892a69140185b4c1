// One warp for each program and step of rows. `output` has a row for each program, and may be a part of the tile.
extern "C" __global__ void compute_values(
    const Program* programs, Index program_count, const Instruction* instructions, const T* tile, Index tile_stride,
    T* output, Index output_stride, Index row_count) {
    Index program_index = get_warp_index(), first_row = Index(blockIdx.y) * STEP_ROWS;
    if (program_index >= program_count) return;
    Rows values = run_on_tile(instructions, programs[program_index], tile + first_row, tile_stride);
    T* step = output + program_index * output_stride + first_row;
    if (first_row + STEP_ROWS <= row_count && Index(step) % sizeof(Vector) == 0) {
        values.store(step);
    } else {
        FOR_EACH_ROW if (first_row + Rows::get_row(i) < row_count) step[Rows::get_row(i)] = values.at[i];
    }
}
