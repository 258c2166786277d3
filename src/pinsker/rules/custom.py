"""A rule defined by a function from the user."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker.rules.rule import PlugInRule, Selector


@dataclass(frozen=True)
class Custom(PlugInRule):
    """Turn ``function(squares, variance) -> filter`` into a rule for every entry point.

    `squares` holds (y/b)² and `variance` holds noise²/b², both (rows, d) and in one arbitrary
    unit. The filter has the same shape. The rule's choice is Σ λ.

    Parameters
    ----------
    function
        Takes and returns arrays of the data's library.
    parameters
        A number, an array or a dictionary of them, passed to `function` as a third argument. They
        are converted to the data's library and dtype, and can be differentiated and trained.

    Examples
    --------
    >>> from pinsker import shrink
    >>> threshold = Custom(lambda squares, variance: squares > 4 * variance)
    >>> shrink([5.0, 1.0, -3.0], noise=1.0, rule=threshold).estimate
    array([ 5.,  0., -3.])
    >>> threshold = Custom(lambda squares, variance, z: squares > z**2 * variance, parameters=4.0)
    >>> shrink([5.0, 1.0, -3.0], noise=1.0, rule=threshold).estimate
    array([ 5.,  0., -0.])
    """

    function: Callable[..., Array]
    parameters: Any = None

    def make_selector(self, model: SequenceModel) -> Selector:
        xp = ops.get_namespace(model.gain)
        is_observed = model.gain > 0
        # A coordinate with zero gain is passed with a square of 0, and its filter value is ignored.
        inverse_squared_gain = ops.safe_divide(1.0, model.gain**2)
        unit_variance = xp.where(
            is_observed, inverse_squared_gain, xp.max(inverse_squared_gain) + 1
        )

        def select_filters(data: CoefficientBlock, noise: Array) -> Choice:
            squares, variance = xp.broadcast_arrays(
                data.squared_coefficients * inverse_squared_gain, noise**2 * unit_variance
            )
            parameters = () if self.parameters is None else (self.parameters,)
            filters = self.function(squares, variance, *parameters)
            if getattr(filters, "shape", None) != squares.shape:
                raise ValueError("A custom rule must return a filter with the shape of `squares`.")
            filters = xp.where(is_observed, xp.astype(filters, squares.dtype), 0.0)
            dof = ops.sum_last_axis(filters)
            return Choice(filters, dof, xp.zeros_like(dof, dtype=xp.bool))

        return select_filters
