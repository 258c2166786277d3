"""A singular basis that is differentiable with respect to its matrix.

The nodes of an `SvdPerturbation` are appended to the spectrum as extra coordinates. Their counts
and squared coefficients have the value zero, and carry the derivatives.
"""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker._core.posterior import CoefficientPosterior
from pinsker._systems.perturbation import SvdPerturbation
from pinsker._systems.singular_basis import SingularBasis


def _keep_derivatives_only(x: Array) -> Array:
    """Return zeros that have the derivatives of `x`."""
    return x - ops.stop_gradient(x)


class PerturbedBasis:
    """The second-order expansion of `basis` in its matrix.

    Parameters
    ----------
    basis, matrix
        The constant basis, and the differentiable (m, k) matrix that it diagonalises.
    outer_left
        The left singular vectors of the white basis, if those of `basis` are expressed in them.
    block, choice
        The constant coefficients in `basis`, and the filters that the rule chose for them.
    """

    def __init__(
        self,
        basis: SingularBasis,
        matrix: Array,
        outer_left: Array | None,
        block: CoefficientBlock,
        choice: Choice,
    ) -> None:
        xp = ops.get_namespace(matrix)
        model = basis.model
        svd = basis.svd
        matrix = matrix / model.unit
        self._constant_block = block
        self._constant_model = model
        filters = ops.stop_gradient(xp.where(xp.isfinite(choice.filter), abs(choice.filter), 0.0))
        # A filter has its transition at s ≈ 1 / max(λ/s). An average includes lower transitions.
        max_slope = xp.max(filters * ops.safe_divide(1.0, model.gain**2))
        resolution = 0.01 / ops.clip_min(max_slope, 1.0)
        if not model.residual_dof:
            # The noise estimate then involves noiseless priors, which resolve every eigenvalue.
            min_eigenvalue = xp.min(model.gain) ** 2
            is_resolvable = min_eigenvalue > ops.get_epsilon(min_eigenvalue)
            resolution = xp.where(is_resolvable, xp.minimum(min_eigenvalue, resolution), resolution)
        left = svd.left if outer_left is None else ops.matmul(outer_left, svd.left)
        self._perturbation = perturbation = SvdPerturbation(
            matrix,
            svd._replace(left=left, values=model.gain),
            basis.theta_to_x(svd.right),
            resolution,
            cluster_labels=xp.mean(filters, axis=0) if choice.by_order else None,
        )
        nodes = perturbation.nodes
        node_counts = _keep_derivatives_only(xp.reshape(perturbation.node_weights, (-1,)))
        gain = xp.concat([model.gain, xp.sqrt(xp.reshape(nodes, (-1,)))])
        counts = xp.concat([model.counts, node_counts])
        self.model = model._replace(spectrum=gain * model.unit, gain=gain, counts=counts)
        if model.sensitivity is not None:
            sensitivity = ops.pad(model.sensitivity, 0, gain.shape[0] - model.length)
            self.model = self.model._replace(sensitivity=sensitivity)
        if model.collinearity is not None:
            terms = ops.matmul(perturbation.node_weights / nodes, perturbation.solution_vectors**2)
            coupling = perturbation.compute_coupling_diagonal(1 / nodes[None])
            inflation = xp.mean((xp.sum(terms, axis=0) + coupling) * xp.sum(matrix**2, axis=0))
            collinearity = ops.with_derivative_of(model.collinearity, inflation)
            self.model = self.model._replace(collinearity=collinearity)

    def analyse(self, y: Array, noise: Array | None) -> CoefficientBlock:
        """Return a block with the coefficients Vᵀ Aᵀ y, whose squares include the nodes."""
        xp = ops.get_namespace(y)
        perturbation = self._perturbation
        model = self._constant_model
        is_resolved = perturbation.is_resolved
        z = ops.matmul(y, perturbation.columns)
        node_solutions = perturbation.apply_lagrange_matrices(z) / perturbation.nodes
        node_squares = _keep_derivatives_only(z[:, None, :] * node_solutions)
        # Differentiating ‖y‖² − Σ squares would lose the residual's derivative to cancellation.
        resolved_solution = xp.where(is_resolved, xp.sum(node_solutions, axis=-2), 0.0)
        residuals = y - ops.matmul(resolved_solution, perturbation.columns.mT)
        unresolved_squares = xp.where(is_resolved, 0.0, xp.sum(node_squares, axis=-2))
        delta = _keep_derivatives_only(ops.sum_last_axis(residuals**2))
        delta = delta - ops.sum_last_axis(unresolved_squares)
        interpolates = xp.all(is_resolved[: model.length]) & (model.residual_dof == 0)
        block = self._constant_block
        residual_sum_squares = block.residual_sum_squares + xp.where(interpolates, 0.0, delta)
        node_squares = xp.reshape(node_squares, (y.shape[0], -1))
        squares = xp.concat([block.squared_coefficients, node_squares], axis=-1)
        return CoefficientBlock(z, squares, residual_sum_squares, noise)

    def remove_nodes(self, block: CoefficientBlock) -> tuple[SequenceModel, CoefficientBlock]:
        """Return the model and block on the singular values alone, with their derivatives."""
        model = self._constant_model
        eigenvalues = self._perturbation.eigenvalues[: model.length]
        gain = ops.safe_sqrt(eigenvalues)
        squares = block.coefficients[:, : model.length] ** 2 * ops.safe_divide(1.0, eigenvalues)
        model = model._replace(spectrum=gain * model.unit, gain=gain)
        return model, block._replace(squared_coefficients=squares)

    def evaluate(self, posterior: CoefficientPosterior) -> tuple[Array, Array, Array]:
        """Return the (rows, n) mean and variance of x, and the (rows, 1) degrees of freedom."""
        xp = ops.get_namespace(self.model.gain)
        perturbation = self._perturbation
        nodes = perturbation.nodes
        vectors = perturbation.solution_vectors
        rank = self._constant_model.length
        choice = posterior.choice
        noise = posterior.noise

        def get_node_values(values: Array) -> Array:
            return xp.reshape(values[:, rank:], (-1, *nodes.shape))

        def interpolate(values: Array, power: int) -> Array:
            # Near s = 0 a filter is proportional to s, and its variance to s².
            terms = get_node_values(values) / nodes**power * perturbation.node_weights
            return (xp.sum(terms, axis=-2) * perturbation.eigenvalues**power)[:, :rank]

        filters = get_node_values(choice.filter)
        if choice.filtered_noise_variance is None:
            filtered_noise_variance = abs(filters) * noise.variance[..., None]
            choice = choice._replace(filter=choice.filter[:, :rank])
        else:
            filtered_noise_variance = get_node_values(choice.filtered_noise_variance)
            choice = choice._replace(
                filter=interpolate(choice.filter, 1),
                filter_variance=interpolate(choice.filter_variance, 2),
                filtered_noise_variance=interpolate(choice.filtered_noise_variance, 1),
            )
        diagonal_posterior = CoefficientPosterior(*self.remove_nodes(posterior.data), choice, noise)
        variance, null_variance = diagonal_posterior.variances(null_space=True)
        variance = (
            ops.matmul(variance, vectors[:rank, :] ** 2)
            + null_variance * xp.sum(vectors[rank:, :] ** 2, axis=0)
            + perturbation.compute_coupling_diagonal(filtered_noise_variance / nodes)
        )
        node_coefficients = perturbation.apply_lagrange_matrices(posterior.data.coefficients)
        estimate = ops.matmul(xp.sum(filters * node_coefficients / nodes, axis=-2), vectors)
        dof = ops.sum_last_axis(xp.sum(filters * perturbation.node_weights, axis=-2))
        return estimate, variance, dof

    def draw_deviations(self, posterior: CoefficientPosterior, normals: Array) -> Array:
        raise NotImplementedError("Posterior draws have no derivative with respect to `A`.")
