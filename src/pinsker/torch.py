"""`shrink` as a PyTorch module. Importing this module imports PyTorch."""

from typing import Any

import numpy as np
import torch

from pinsker import _array as ops
from pinsker._api import Fit, shrink
from pinsker._array import Array, ArrayLike
from pinsker.rules import Evidence, PosteriorMean, Rule
from pinsker.rules.rule import check_rule

__all__ = ["ShrinkLayer"]


class ShrinkLayer(torch.nn.Module):  # type: ignore[misc]
    """A layer that shrinks the coefficients on the last axis, by a rule with trainable numbers.

    Parameters
    ----------
    rule
        The initial rule; by default `Evidence` if there is a spectrum, else `PosteriorMean`.
    noise, spectrum
        As in `pinsker.shrink`. They are buffers, so they are saved and moved but not trained.

    Notes
    -----
    A positive field such as `alpha` is stored as the parameter ``log_alpha``, so that training
    cannot make it invalid. Integer fields, such as cut-offs, are buffers. A field that is None has
    no parameter. Under a rule that takes an argmin, the gradient is that of the chosen filter.

    Examples
    --------
    >>> layer = ShrinkLayer(noise=0.2)
    >>> list(layer.state_dict())
    ['log_alpha', 'log_prior_ratio', 'noise']
    >>> layer(torch.tensor([5.0, -3.0, 0.1])).shape
    torch.Size([3])
    """

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        noise: ArrayLike | None = None,
        spectrum: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        if rule is None:
            rule = PosteriorMean() if spectrum is None else Evidence()
        check_rule(rule)
        ranges = {
            name: valid_range
            for instance in ops.iter_dataclasses(rule)
            for name, valid_range in getattr(instance, "ranges", {}).items()
        }
        self._template = ops.map_leaves(lambda name, leaf: 0, rule)
        self._fields = [
            self._register_field(name, _as_tensor(leaf), ranges.get(name, ops.FINITE))
            for name, leaf in ops.list_leaves(rule)
        ]
        self.register_buffer("noise", None if noise is None else _as_tensor(noise))
        self.register_buffer("spectrum", None if spectrum is None else _as_tensor(spectrum))

    def _register_field(self, name: str, value: Array, valid_range: ops.Range) -> tuple[str, str]:
        """Store `value`; return its attribute name, and the tensor method that recovers it."""
        transform = {ops.POSITIVE: "exp", ops.NON_NEGATIVE: "abs"}.get(valid_range, "clone")
        if transform == "exp":
            name = f"log_{name}"
            value = value.log()
        # A pooled family repeats its field names.
        while hasattr(self, name):
            name += "_"
        if valid_range in (ops.POSITIVE, ops.NON_NEGATIVE, ops.FINITE):
            self.register_parameter(name, torch.nn.Parameter(value))
        else:
            self.register_buffer(name, value)
        return name, transform

    def _compute_leaves(self) -> list[Array]:
        return [getattr(getattr(self, name), transform)() for name, transform in self._fields]

    @property
    def rule(self) -> Rule:
        """The rule with the current values of the parameters."""
        return _fill_rule(self._template, self._compute_leaves())

    def fit(self, y: Array, **options: Any) -> Fit:
        """Return the whole `Fit` of `y`. `options` go to `pinsker.shrink`, and may set `noise`."""
        options = {"noise": self.noise, "spectrum": self.spectrum} | options
        return _shrink_with_leaves(y, self._template, self._compute_leaves(), **options)

    def forward(self, y: Array, **options: Any) -> Array:
        """Return ``fit(y, **options).estimate``, shaped as `y`."""
        return self.fit(y, **options).estimate


def _as_tensor(value: ArrayLike) -> Array:
    """Return a copy of `value` in PyTorch's default dtype, or as it is if it is complex."""
    tensor = torch.tensor(np.array(ops.to_host(value)))
    return tensor if tensor.is_complex() else tensor.to(torch.get_default_dtype())


def _fill_rule(template: Rule, leaves: list[Array]) -> Rule:
    rule: Rule = ops.TreeDefinition(template).unflatten(leaves)
    return rule


@ops.allow_in_torch_graph(Fit)
def _shrink_with_leaves(y: Array, template: Rule, leaves: list[Array], **options: Any) -> Fit:
    # The rule is rebuilt inside the opaque call, as Dynamo cannot trace the traversal.
    return shrink(y, rule=_fill_rule(template, leaves), **options)
