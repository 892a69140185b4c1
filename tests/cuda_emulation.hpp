// Enough of CUDA to run vgp's kernels on a CPU. Warps run one after another. The 32 lanes of a warp are coroutines,
// which switch at each warp-level primitive, so a missing __syncwarp gives a wrong result here too.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __popc __builtin_popcount

static struct { unsigned x, y; } blockIdx, blockDim, threadIdx;

namespace emulation {
static ucontext_t scheduler, lanes[32];
static char stacks[32][1 << 16];
static bool is_finished[32];
static double mailboxes[2][32];  // alternating, since a lane may post again before the later lanes have read
static int round_count;
static void (*call_kernel)();

static void run_lane() {
    call_kernel();
    is_finished[threadIdx.x % 32] = true;
}

// Return the values that all lanes have posted.
static const double* exchange(double value) {
    double* mailbox = mailboxes[round_count % 2];
    mailbox[threadIdx.x % 32] = value;
    swapcontext(&lanes[threadIdx.x % 32], &scheduler);
    return mailbox;
}

static void run_warp(unsigned first_thread) {
    for (int lane = 0; lane < 32; lane++) {
        getcontext(&lanes[lane]);
        lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
        lanes[lane].uc_link = &scheduler;
        makecontext(&lanes[lane], run_lane, 0);
        is_finished[lane] = false;
    }
    for (; memchr(is_finished, false, 32); round_count++) {
        for (int lane = 0; lane < 32; lane++) {
            threadIdx.x = first_thread + lane;
            if (!is_finished[lane]) swapcontext(&scheduler, &lanes[lane]);
        }
    }
}

// As in cuLaunchKernel, `arguments` holds a pointer to each argument.
template <int... indices> struct Sequence {};
template <class... Parameters, int... indices>
void call(void (*kernel)(Parameters...), void** arguments, Sequence<indices...>) {
    kernel(*(Parameters*)arguments[indices]...);
}
template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, Sequence<__integer_pack(int(sizeof...(Parameters)))...>());
}

static void** current_arguments;
template <auto kernel> void launch(unsigned grid_width, unsigned grid_height, unsigned thread_count, void** arguments) {
    blockDim.x = thread_count, current_arguments = arguments;
    call_kernel = [] { call(kernel, current_arguments); };
    for (blockIdx.y = 0; blockIdx.y < grid_height; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < grid_width; blockIdx.x++)
            for (unsigned first_thread = 0; first_thread < thread_count; first_thread += 32) run_warp(first_thread);
}
}  // namespace emulation

static void __syncwarp() { emulation::exchange(0); }

static double __shfl_xor_sync(unsigned, double value, int lane_mask) {
    return emulation::exchange(value)[threadIdx.x % 32 ^ lane_mask];
}

static unsigned __ballot_sync(unsigned, bool predicate) {
    const double* predicates = emulation::exchange(predicate);
    unsigned mask = 0;
    for (int lane = 0; lane < 32; lane++) mask |= unsigned(predicates[lane]) << lane;
    return mask;
}

static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
