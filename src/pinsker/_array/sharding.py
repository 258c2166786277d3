"""Keep a batch of JAX arrays sharded across the devices of a mesh."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pinsker._array.backends import Array


def cast_to_varying[T](tree: T) -> T:
    """Mark `tree` as varying over the manual axes of `shard_map`, as loops and branches require."""
    import jax

    axes = jax.sharding.get_abstract_mesh().manual_axes

    def cast(x: Array) -> Array:
        missing = tuple(axis for axis in axes if axis not in jax.typeof(x).manual_axis_type.varying)
        return jax.lax.pcast(x, missing, to="varying")

    result: T = jax.tree.map(cast, tree) if axes else tree
    return result


def get_batch_mesh(signals: Array) -> Any:
    """Return the mesh of `signals` if its devices divide the first axis evenly, and else None."""
    import jax

    mesh = jax.typeof(signals).sharding.mesh
    is_divisible = signals.ndim > 1 and mesh.size > 1 and signals.shape[0] % mesh.size == 0
    return mesh if is_divisible and not mesh.manual_axes else None


def map_shards(
    function: Callable[..., Any], mesh: Any, arguments: Sequence[Any], is_sharded: Sequence[bool]
) -> Any:
    """Apply `function` on each device, sharding the first axis of the `is_sharded` arguments."""
    import jax
    from jax.sharding import PartitionSpec

    row_spec = PartitionSpec(mesh.axis_names)
    specs = tuple(row_spec if sharded else PartitionSpec() for sharded in is_sharded)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=row_spec)(*arguments)


def with_automatic_axes(function: Callable[[list[Array]], Any]) -> Callable[[list[Array]], Any]:
    """Wrap `function` to run with automatic mesh axes, and shard its results like the batch."""
    import jax
    from jax.sharding import PartitionSpec

    @functools.wraps(function)
    def wrapper(values: list[Array]) -> Any:
        types = [jax.typeof(value) for value in values]
        meshes = [jax.sharding.get_abstract_mesh(), *(item.sharding.mesh for item in types)]
        if (mesh := next((item for item in meshes if item.explicit_axes), None)) is None:
            return function(values)
        axis_by_size = {
            value_type.shape[0]: value_type.sharding.spec[0]
            for value_type in types
            if value_type.ndim > 1 and value_type.sharding.spec[0]
        }

        def get_partition_spec(result: Array) -> Any:
            # The batch is the first axis, or the second after the draws.
            for axis, size in enumerate(result.shape[:2]):
                if size in axis_by_size:
                    return PartitionSpec(*[None] * axis, axis_by_size[size])
            return PartitionSpec()

        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            shapes = jax.eval_shape(
                function,
                [jax.ShapeDtypeStruct(value_type.shape, value_type.dtype) for value_type in types],
            )
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(
                function, out_sharding=jax.tree.map(get_partition_spec, shapes)
            )(values)

    return wrapper
