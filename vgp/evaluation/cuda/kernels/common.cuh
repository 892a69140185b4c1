// Types that the kernels share. The generated prelude defines T, ROWS_PER_THREAD and the constants from Python.
// Threads cooperate only within a warp, and every sum has a fixed order, so results are the same on every run.

typedef long long Index;

constexpr int WARP_SIZE = 32;
constexpr unsigned FULL_MASK = 0xffffffff;

// A node of the store. NODE_DTYPE in programs.py has the same layout.
struct alignas(16) Node {
    int code, size;
    union {
        int children[2];
        double value;
    };
};

// The program of one tree. The host sets `root` and `offset`, and compile_programs sets the rest.
struct alignas(16) Program {
    int root, offset, length, parameter_count;
};

enum OperandSource { NO_OPERAND, COLUMN_OPERAND, CONSTANT_OPERAND, STACK_OPERAND };

// Saves the accumulator in stack[depth - 1], unless depth is 0, and replaces it with the operand.
constexpr int LOAD = 0;

// Any other opcode is 2 * code for accumulator = operator(accumulator, operand), plus 1 to swap the arguments.
struct alignas(16) Instruction {
    short opcode;
    unsigned char source, depth;
    int index;  // of the column, or of the constant among those of its tree
    T constant;
};

// A float32 or float64 array of the caller, with strides in bytes.
struct StridedArray {
    const char* address;
    Index itemsize, row_stride, column_stride;

    __device__ T load(Index row, Index column = 0) const {
        const char* element = address + row * row_stride + column * column_stride;
        return itemsize == sizeof(float) ? T(*(const float*)element) : T(*(const double*)element);
    }
};

struct Dataset {
    StridedArray X, target, weights;
    Index row_count;

    // Padding rows repeat the last row and have weight 0. A null `weights` means uniform weights.
    __device__ Index clamp_row(Index row) const { return row < row_count ? row : row_count - 1; }
    __device__ T load_variable(Index row, Index column) const { return X.load(clamp_row(row), column); }
    __device__ T load_target(Index row) const { return target.load(clamp_row(row)); }
    __device__ T load_weight(Index row) const {
        return row >= row_count ? T(0) : weights.address ? weights.load(row) : T(1.0 / row_count);
    }
};

__device__ inline int get_lane() { return threadIdx.x % WARP_SIZE; }
__device__ inline Index get_thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline Index get_warp_index() { return get_thread_index() / WARP_SIZE; }

// Every lane gets the same sum.
__device__ inline double sum_over_warp(double value) {
    for (int lane_mask = 1; lane_mask < WARP_SIZE; lane_mask *= 2) value += __shfl_xor_sync(FULL_MASK, value, lane_mask);
    return value;
}
