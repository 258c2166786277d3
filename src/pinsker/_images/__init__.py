"""The kernel of `deconvolve`: Wiener filtering and its nonlinear refinements."""
