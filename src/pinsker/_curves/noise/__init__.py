"""Noise estimation for curves: variance, outliers, correlation and quantisation."""
