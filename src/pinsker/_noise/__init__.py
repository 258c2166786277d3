"""Noise models that several problem types share: robust scale, outliers, heteroscedasticity."""
