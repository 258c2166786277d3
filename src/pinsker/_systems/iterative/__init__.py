"""Iterative solvers, on NumPy, for operators that are too large to factorise."""
