"""Identify the user's functions by the programs that JAX traces from them.

A function may read a global that has changed since the last study, so neither its identity nor its
source tells whether a compiled program or a checkpoint still applies.
"""

import dataclasses
import functools
import importlib.metadata
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array, backends
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.fingerprints import compute_digest
from pinsker._simulation.functions import list_requested_arguments, normalise_output
from pinsker._simulation.methods import Methods
from pinsker._simulation.streams import override_jax_config
from pinsker.rules import Custom

UNTRACEABLE = "untraceable"
"""The digest of code whose traced program does not determine its behaviour."""


def digest_user_code(config: StudyConfig, methods: Methods) -> str | None:
    """Return a digest of the lowered programs of all user functions, or None if there are none."""
    import jax

    custom_rules = [rule for rule in methods.rules.values() if type(rule) is Custom]
    if len(ops.list_callables(methods.rules)) > len(custom_rules):
        return UNTRACEABLE
    priors = [prior for prior in config.priors or () if callable(prior)]
    distribution = config.stream.distribution
    if not (
        custom_rules or methods.functions or methods.losses or priors or callable(distribution)
    ):
        return None
    shape = config.theta.shape[-1:]

    def call_all(vectors: Array, noise: Array, key: Array) -> list[Any]:
        y, other = vectors[0]
        results = [prior(key) for prior in priors]
        results += [distribution(key, shape)] if callable(distribution) else []
        results += [loss(y, other) for _, loss in methods.losses]
        for name, function in methods.functions:
            extras = {"spectrum": other, "key": key}
            extras = {each: extras[each] for each in list_requested_arguments(function)}
            results.append(normalise_output(name, function(y, noise, **extras), shape, y))
        for rule in custom_rules:
            parameters = () if rule.parameters is None else (rule.parameters,)
            results.append(rule.function(*vectors, *jax.tree.map(jax.numpy.asarray, parameters)))
        return results

    dtype = config.theta.dtype
    with override_jax_config(dtype):
        lowered = jax.jit(call_all, keep_unused=True).lower(
            jax.ShapeDtypeStruct((2, 2, *shape), dtype),
            jax.ShapeDtypeStruct(shape if config.noise.shape[-1] > 1 else (), dtype),
            jax.eval_shape(jax.random.key, 0),
        )
    text = lowered.as_text()
    # A callback into Python appears in the text only as an index.
    return UNTRACEABLE if "callback" in text else compute_digest(text.encode())


def label_digest(digest: str | None) -> dict[str, str]:
    """Return `digest` under a key for the software that traced it, on which it depends."""
    if digest in (None, UNTRACEABLE):
        return {}
    return {f"{_describe_versions()}, {backends.get_platform()}": str(digest)}


@functools.cache
def _describe_versions() -> str:
    found = (d for name in ("jax", "pinsker") for d in importlib.metadata.distributions(name=name))
    return ", ".join(f"{distribution.name} {distribution.version}" for distribution in found)


def strip_functions(methods: Methods) -> Methods:
    """Return `methods` without the functions for which `digest_user_code` stands."""
    rules = {
        name: dataclasses.replace(rule, function=None) if type(rule) is Custom else rule  # type: ignore[arg-type]
        for name, rule in methods.rules.items()
    }
    return dataclasses.replace(methods, rules=rules, functions=(), losses=(), prior=None)
