"""Linear systems: the kernels of `solve`, `factorise` and the regressor."""
