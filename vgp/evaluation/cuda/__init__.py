"""The fused CUDA evaluator. The kernels are in `kernels/`; their operators and losses are generated from the traces."""
