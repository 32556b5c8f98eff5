"""The hot loops: Numba for the CPU, CUDA for the GPU."""
