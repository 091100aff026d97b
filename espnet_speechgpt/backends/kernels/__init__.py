"""CPU kernels, which numba compiles for the machine on first use and then keeps on the disk."""
