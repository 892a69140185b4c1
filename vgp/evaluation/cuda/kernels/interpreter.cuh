// The accumulator machine. A warp runs one program, so no branch diverges, and each thread keeps ROWS_PER_THREAD rows
// in registers, which amortizes the dispatch. The generated code defines the operators and their partial derivatives.

constexpr int VECTOR_WIDTH = 16 / sizeof(T), STEP_ROWS = WARP_SIZE * ROWS_PER_THREAD;

#define FOR_EACH_ROW _Pragma("unroll") for (int i = 0; i < ROWS_PER_THREAD; i++)
#define FOR_EACH_VECTOR _Pragma("unroll") for (int i = 0; i < ROWS_PER_THREAD; i += VECTOR_WIDTH)

struct alignas(16) Vector {
    T at[VECTOR_WIDTH];
};

// This thread's part of a step of STEP_ROWS rows. Lanes interleave by vectors, so that 16-byte accesses coalesce.
struct alignas(16) Rows {
    T at[ROWS_PER_THREAD];

    __device__ static int get_row(int i) {
        return (i / VECTOR_WIDTH * WARP_SIZE + get_lane()) * VECTOR_WIDTH + i % VECTOR_WIDTH;
    }
    __device__ static Rows load(const T* step) {
        Rows rows;
        FOR_EACH_VECTOR {
            Vector vector = *(const Vector*)(step + get_row(i));
            _Pragma("unroll") for (int j = 0; j < VECTOR_WIDTH; j++) rows.at[i + j] = vector.at[j];
        }
        return rows;
    }
    __device__ void store(T* step) const {
        FOR_EACH_VECTOR {
            Vector vector;
            _Pragma("unroll") for (int j = 0; j < VECTOR_WIDTH; j++) vector.at[j] = at[i + j];
            *(Vector*)(step + get_row(i)) = vector;
        }
    }
};

// Replaces the constants in the instructions, unless `values` is null.
struct Parameters {
    const double* values;
    Index stride;
};

#define APPLY_OPERATOR(code, first, second, first_partial, second_partial)      \
    FOR_EACH_ROW {                                                              \
        T a = first.at[i], b = second.at[i], result = operator_##code(a, b);    \
        if (partials) {                                                         \
            first_partial.at[i] = partial_##code##_0(a, b, result);             \
            second_partial.at[i] = partial_##code##_1(a, b, result);            \
        }                                                                       \
        accumulator.at[i] = result;                                             \
    }                                                                           \
    break;
#define UNARY_CASE(code) \
    case 2 * code: APPLY_OPERATOR(code, accumulator, operand, accumulator_partial, operand_partial)
#define BINARY_CASES(code) \
    UNARY_CASE(code)       \
    case 2 * code + 1: APPLY_OPERATOR(code, operand, accumulator, operand_partial, accumulator_partial)

// Return the values of a tree on one step of rows; `load_column(index)` returns a column's. Unless `partials` is null,
// it receives two steps of rows for each instruction: the derivatives by the accumulator and by the operand.
template <class ColumnLoader>
__device__ __forceinline__ Rows run_program(
    const Instruction* __restrict__ instructions, int length, ColumnLoader load_column, Parameters parameters, T* partials) {
    Rows accumulator = {}, operand = {}, accumulator_partial = {}, operand_partial = {}, stack[MAX_STACK_DEPTH];
    for (int position = 0; position < length; position++) {
        Instruction instruction = instructions[position];
        if (instruction.source == COLUMN_OPERAND) {
            operand = load_column(instruction.index);
        } else if (instruction.source == STACK_OPERAND) {
            operand = stack[instruction.depth];
        } else if (instruction.source == CONSTANT_OPERAND) {
            T value = parameters.values ? T(parameters.values[instruction.index * parameters.stride]) : instruction.constant;
            FOR_EACH_ROW operand.at[i] = value;
        }
        switch (instruction.opcode) {
        case LOAD:
            if (instruction.depth) stack[instruction.depth - 1] = accumulator;
            accumulator = operand;
            continue;
            OPERATOR_CASES
        }
        if (partials) {
            accumulator_partial.store(partials + Index(2 * position) * STEP_ROWS);
            operand_partial.store(partials + Index(2 * position + 1) * STEP_ROWS);
        }
    }
    return accumulator;
}

// Run a program on the step of a tile that starts at `step`.
__device__ __forceinline__ Rows run_on_tile(
    const Instruction* instructions, Program program, const T* step, int tile_stride, Parameters parameters = {}) {
    auto load_column = [=](int column) { return Rows::load(step + Index(FIRST_NODE_COLUMN + column) * tile_stride); };
    return run_program(instructions + program.offset, program.length, load_column, parameters, nullptr);
}
