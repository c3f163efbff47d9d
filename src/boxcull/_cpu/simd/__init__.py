"""Explicit SIMD for Numba: a vector type, its loads and stores, and blocks of boxes."""
