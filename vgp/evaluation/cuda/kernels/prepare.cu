// The kernels that do not depend on the operators: compile trees, load a tile of rows, and add partial sums.

// Nodes whose values the tile holds as columns. Without a list, those are all variables in order.
struct ColumnNodes {
    const int* pairs;  // (node, column), sorted by node
    int count;

    __device__ int find_column(int id, Node node) const {
        if (!pairs) return node.code == VARIABLE && node.size ? id - 1 : -1;
        int low = 0;
        for (int high = count; low < high;) {
            int middle = (low + high) / 2;
            if (pairs[2 * middle] < id) low = middle + 1;
            else high = middle;
        }
        return low < count && pairs[2 * low] == id ? pairs[2 * low + 1] : -1;
    }
};

struct Subtree {
    Node node;
    int column;

    __device__ bool is_operand() const { return column >= 0 || node.code == CONSTANT; }
    __device__ int get_priority() const { return !node.size ? -1 : is_operand() ? 0 : node.size; }
    __device__ Instruction build_instruction(int opcode, int depth) const {
        int source = !node.size ? NO_OPERAND : column >= 0 ? COLUMN_OPERAND : is_operand() ? CONSTANT_OPERAND : STACK_OPERAND;
        return {short(opcode), (unsigned char)source, (unsigned char)depth, column, source == CONSTANT_OPERAND ? T(node.value) : T(0)};
    }
};

// Descend to the node at `position` in postorder, where the larger child comes first (Sethi-Ullman order, which bounds
// the stack depth by log2 of the size). Return false if that node needs no instruction of its own.
__device__ bool find_instruction(const Node* nodes, ColumnNodes column_nodes, Subtree tree, int position, Instruction& out) {
    for (int depth = 0;;) {
        bool is_root = position == tree.node.size - 1;
        if (tree.is_operand()) {
            out = tree.build_instruction(LOAD, depth);
            return is_root;
        }
        Subtree left = {nodes[tree.node.children[0]]}, right = {nodes[tree.node.children[1]]};
        left.column = column_nodes.find_column(tree.node.children[0], left.node);
        right.column = column_nodes.find_column(tree.node.children[1], right.node);
        bool is_right_first = right.get_priority() > left.get_priority();
        Subtree first = is_right_first ? right : left, second = is_right_first ? left : right;
        if (is_root) {
            // The accumulator holds the child that was computed last.
            bool is_right_in_accumulator = is_right_first != (second.get_priority() > 0);
            out = second.build_instruction(2 * tree.node.code + is_right_in_accumulator, depth);
            return true;
        }
        if (position < first.node.size) {
            tree = first;
        } else if (second.is_operand()) {
            return false;
        } else {
            position -= first.node.size, tree = second, depth++;
        }
    }
}

// One warp for each tree. The first `shared_count` programs compute columns, so their roots are not read from columns.
extern "C" __global__ void compile_programs(
    const Node* nodes, const int* column_pairs, Index column_count, Program* programs, Index program_count,
    Index shared_count, Instruction* instructions) {
    Index program_index = get_warp_index();
    if (program_index >= program_count) return;
    Program program = programs[program_index];
    ColumnNodes column_nodes = {column_pairs, int(column_count)};
    Subtree tree = {nodes[program.root], -1};
    if (program_index >= shared_count) tree.column = column_nodes.find_column(program.root, tree.node);
    unsigned lower_lanes = (1u << get_lane()) - 1;
    for (int start = 0; start < tree.node.size; start += WARP_SIZE) {
        Instruction instruction = {};
        int position = start + get_lane();
        bool emits = position < tree.node.size && find_instruction(nodes, column_nodes, tree, position, instruction);
        bool is_constant = emits && instruction.source == CONSTANT_OPERAND;
        unsigned emitting_lanes = __ballot_sync(FULL_MASK, emits), constant_lanes = __ballot_sync(FULL_MASK, is_constant);
        if (is_constant) instruction.index = program.parameter_count + __popc(constant_lanes & lower_lanes);
        if (emits) instructions[program.offset + program.length + __popc(emitting_lanes & lower_lanes)] = instruction;
        program.length += __popc(emitting_lanes), program.parameter_count += __popc(constant_lanes);
    }
    if (get_lane() == 0) programs[program_index] = program;
}

// One thread for each row. Variables come first among the column nodes, and without a list all of them are loaded.
extern "C" __global__ void load_tile(
    Dataset dataset, Index first_row, const int* column_pairs, Index variable_count, T* tile, Index tile_stride) {
    Index tile_row = get_thread_index(), row = first_row + tile_row;
    if (tile_row >= tile_stride) return;
    if (dataset.target.address) {
        tile[TARGET_COLUMN * tile_stride + tile_row] = dataset.load_target(row);
        tile[WEIGHT_COLUMN * tile_stride + tile_row] = dataset.load_weight(row);
    }
    for (Index column = 0; column < variable_count; column++) {
        Index variable = column_pairs ? column_pairs[2 * column] - 1 : column;
        tile[(FIRST_NODE_COLUMN + column) * tile_stride + tile_row] = dataset.load_variable(row, variable);
    }
}

// One thread for each total. Chunks are added in row order, so the totals do not depend on the length of a tile.
extern "C" __global__ void add_partial_sums(
    const double* __restrict__ partial_sums, Index chunk_count, Index is_first_tile, double* totals, Index total_count) {
    Index index = get_thread_index();
    if (index >= total_count) return;
    double total = is_first_tile ? 0 : totals[index];
#pragma unroll 16
    for (Index chunk = 0; chunk < chunk_count; chunk++) total += partial_sums[chunk * total_count + index];
    totals[index] = total;
}
