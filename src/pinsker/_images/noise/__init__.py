"""Noise estimation for images: variance, spectrum and outliers."""
