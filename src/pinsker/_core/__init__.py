"""Shared by every entry point: input handling, batching, noise resolution and the result."""
