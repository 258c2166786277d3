"""The array operations that differ between backends. Import it as `ops`."""

from pinsker._array.backends import (
    Array,
    ArrayLike,
    arange,
    constant,
    copy_array,
    full,
    get_concrete_int,
    get_device,
    get_namespace,
    is_on_cpu,
    is_torch_compiling,
)
from pinsker._array.blocks import get_block_rows, is_shared, map_blocks
from pinsker._array.checks import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Constraints,
    DataWarning,
    Range,
    check_array,
    check_broadcasts,
    check_not_dataframe,
    check_optional_bool,
    check_per_signal,
    check_scalar,
    check_signals,
    mask_invalid,
    warn,
)
from pinsker._array.coercion import (
    MAX_DENSE_ENTRIES,
    as_complex,
    coerce,
    densify,
    get_host_values,
    is_half_precision,
    is_non_numpy_array,
    restore_half_precision,
    split_modulus_phase,
    split_real_imaginary,
    to_host,
)
from pinsker._array.compilation import (
    is_jit_backend,
    jit_kernel,
    jit_unless_eager_cpu,
    materialise,
    optimisation_barrier,
)
from pinsker._array.control import (
    apply_to_rows,
    cond,
    cond_rows,
    fori_loop,
    map_rows,
    may_be_true,
    where_rows,
)
from pinsker._array.datetimes import centre_coordinates, convert_duration
from pinsker._array.derivatives import (
    limit_derivative_order,
    may_require_grad,
    stop_gradient,
    with_derivative_of,
    with_jvp,
)
from pinsker._array.eigenvectors import eigh
from pinsker._array.indexing import (
    argmin,
    find_columns_above,
    gather,
    gather_draws,
    get_trimmed_length,
    interleave,
    moveaxis,
    pad,
    search_sorted_rows,
    select_indices,
    shift_columns,
    slice_axis,
    sum_by_bin,
    take,
    to_index,
)
from pinsker._array.linear_functions import compute_jacobian, make_host_matvecs
from pinsker._array.numerics import (
    cast_mask,
    clip_max,
    clip_min,
    clipped_exp,
    conjugate,
    count_true,
    dot,
    get_epsilon,
    get_smallest_normal,
    log_gamma,
    logsumexp,
    max_last_axis,
    safe_divide,
    safe_sqrt,
    smooth_step,
    softmax,
    sum_last_axis,
)
from pinsker._array.products import compute_mixture_moments, matmul, row_matmul
from pinsker._array.pytrees import Pytree, register_for_export
from pinsker._array.random import RandomSampler, draw_standard_normals
from pinsker._array.scan import cumulative_sum, flip_if_torch_compiling
from pinsker._array.torch_compile import allow_in_torch_graph, disable_torch_compile
from pinsker._array.trees import (
    StaticTuple,
    TreeDefinition,
    TupleNode,
    iter_dataclasses,
    list_callables,
    list_leaves,
    map_leaves,
)
