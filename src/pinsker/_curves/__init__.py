"""The kernel of `smooth`: spline and local polynomial fits of one-dimensional signals."""
