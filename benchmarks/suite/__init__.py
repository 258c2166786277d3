"""Benchmarks for asv. Ratios are ours over the baseline's, so that lower is better."""
