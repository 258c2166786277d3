"""The guarantees that hold for every rule and entry point."""

import gc
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE, RULES, is_slow_to_compile
from hypothesis import given, settings
from hypothesis import strategies as st

import pinsker as pk
from pinsker import _array as ops

for_each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS)
for_each_rule = pytest.mark.parametrize("rule", RULES)


RUN_BY_NUMPY = ("smooth", "deconvolve")
"""The entry points that pass eager JAX arrays on a CPU to NumPy."""


def skip_if_run_by_numpy(xp, entry_point):
    if xp.name == "jax" and entry_point in RUN_BY_NUMPY and jax.default_backend() == "cpu":
        pytest.skip("this would compare NumPy with itself; jax-jit compiles it")


def assert_fits_close(fit, expected, rtol=1e-7):
    for actual, expected_field in zip(fit, expected, strict=True):
        actual = np.asarray(actual, float)
        expected_field = np.asarray(expected_field, float)
        scale = np.abs(expected_field[np.isfinite(expected_field)]).max(initial=0)
        np.testing.assert_allclose(actual, expected_field, rtol=rtol, atol=rtol * scale)


def replace_flag_fields(fit):
    """Replace the integer and boolean fields by floating-point ones."""
    return fit._replace(status=fit.dof, outliers=fit.dof)


def select_rows(fit, index):
    """Index the batch axis of each field except `draws`, whose first axis is not the batch."""
    return [np.asarray(field)[index] for field in fit._replace(draws=None) if field is not None]


@for_each_entry_point
@for_each_rule
@pytest.mark.on_jax(
    {"xp": "jax", "entry_point": "shrink"},
    {"xp": "jax-jit", "entry_point": "solve"},
    {"xp": "jax-jit", "entry_point": "shrink", "rule": "default"},
    {"xp": "jax", "entry_point": "penalised"},
)
def test_backends_agree(xp, entry_point, rule):
    skip_if_run_by_numpy(xp, entry_point)
    compiled_cases = [("default", True), ("gcv", entry_point in RUN_BY_NUMPY)]
    if is_slow_to_compile(entry_point, xp.name) and (rule, xp.traced) not in compiled_cases:
        pytest.skip("compiled through the other entry points")
    call, y, operator = ENTRY_POINTS[entry_point]
    noise = NOISE if xp.traced else None
    fit = xp(lambda y, operator: call(y, noise, operator, RULES[rule]), y, operator)
    assert_fits_close(fit, call(y, noise, operator, RULES[rule]))


@for_each_entry_point
@pytest.mark.on_jax(
    {"xp": "jax", "entry_point": "shrink"},
    {"xp": "jax", "entry_point": "solve"},
    {"xp": "jax-jit", "entry_point": "smooth"},
    {"xp": "jax-jit", "entry_point": "deconvolve"},
)
def test_float32_stays_float32(xp, entry_point):
    skip_if_run_by_numpy(xp, entry_point)
    if entry_point in ("solve", "penalised") and xp.traced:
        pytest.skip("the same kernels are compiled without the caller's jit")
    call, y, operator = ENTRY_POINTS[entry_point]
    fit = xp(lambda y, op: call(y, NOISE, op, None), y.astype("f4"), operator.astype("f4"))
    assert {field.dtype for field in replace_flag_fields(fit)} == {np.dtype("f4")}
    assert_fits_close(fit, call(y, NOISE, operator, None), rtol=1e-3)


@for_each_entry_point
@for_each_rule
@settings(max_examples=8)
@given(
    y_exponent=st.integers(-100, 100),
    operator_exponent=st.integers(-100, 100),
    noise_given=st.booleans(),
)
def test_fit_is_scale_equivariant(entry_point, rule, y_exponent, operator_exponent, noise_given):
    call, y, operator = ENTRY_POINTS[entry_point]
    a = 10.0**y_exponent
    b = 10.0**operator_exponent
    unscaled = call(y, NOISE if noise_given else None, operator, RULES[rule])
    scaled = call(a * y, a * NOISE if noise_given else None, b * operator, RULES[rule])
    assert_fits_close(
        scaled[:4],
        (unscaled.estimate * a / b, unscaled.stderr * a / b, unscaled.noise * a, unscaled.dof),
    )


@for_each_entry_point
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_extreme_units_in_float32(entry_point, scale):
    call, y, operator = ENTRY_POINTS[entry_point]
    fit = call((y * scale).astype("f4"), None, operator.astype("f4"), None)
    assert_fits_close([fit.estimate / scale], [call(y, None, operator, None).estimate], rtol=1e-3)


@for_each_entry_point
@for_each_rule
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), noise_given=st.booleans())
def test_signal_is_independent_of_batch(entry_point, rule, seed, noise_given):
    call, y, operator = ENTRY_POINTS[entry_point]
    rng = np.random.default_rng(seed)
    batch = np.stack([y[1] * 10.0 ** rng.integers(-9, 9), y[0], rng.normal(size=y.shape[1:])])
    noise = NOISE if noise_given else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pinsker._array.warn", lambda message: None)
        batch_fit = call(batch, noise, operator, RULES[rule])
    assert_fits_close(
        select_rows(batch_fit, 1), select_rows(call(y[0], noise, operator, RULES[rule]), ...)
    )


@for_each_entry_point
@pytest.mark.on_jax({"entry_point": "shrink", "xp": "jax-jit"})
def test_many_blocks_match_one(xp, entry_point, monkeypatch):
    if xp.name == "jax" and is_slow_to_compile(entry_point, xp.name):
        pytest.skip("the same kernels are compiled under the caller's jit")
    call, y, operator = ENTRY_POINTS[entry_point]
    monkeypatch.setattr(ops, "get_block_rows", lambda *arguments: 50)
    fit = xp(lambda y: call(y, None, operator, None), np.stack([y] * 131))
    expected = call(y, None, operator, None)
    assert_fits_close(
        select_rows(fit, ...), [np.stack([field] * 131) for field in select_rows(expected, ...)]
    )


@for_each_entry_point
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
@pytest.mark.on_jax(
    {"entry_point": "shrink"},
    {"xp": "jax", "entry_point": "smooth"},
    {"xp": "jax", "entry_point": "deconvolve"},
)
def test_invalid_signal_does_not_affect_batch(xp, entry_point, invalid_value):
    call, y, operator = ENTRY_POINTS[entry_point]
    if entry_point in ("smooth", "deconvolve") and np.isnan(invalid_value):
        pytest.skip("NaN is a gap")
    corrupted = y.copy()
    corrupted[1, 5] = invalid_value

    def fit_corrupted():
        return xp(lambda y: call(y, NOISE, operator, None), corrupted)

    if xp.traced:
        fit = fit_corrupted()
    else:
        with pytest.warns(pk.DataWarning, match="`y` holds .* in 1 of its signals") as caught:
            fit = fit_corrupted()
        assert [warning.filename.endswith("catalogue.py") for warning in caught] == [True]
    assert all(np.isnan(field).all() for field in select_rows(replace_flag_fields(fit), 1))
    assert fit.status[1] == pk.Status.BAD_DATA
    assert_fits_close(
        select_rows(fit, np.s_[::2]), select_rows(call(y[::2], NOISE, operator, None), ...)
    )


@for_each_entry_point
@pytest.mark.on_jax({"entry_point": "shrink"})
def test_invalid_shared_values_give_nan_under_jit(entry_point):
    call, y, operator = ENTRY_POINTS[entry_point]
    traced = jax.jit(lambda noise, operator: call(y, noise, operator, None))
    for fit in (traced(-1.0, operator), traced(1.0, operator * np.nan))[
        : 1 + (entry_point != "smooth")
    ]:
        assert np.isnan(fit.estimate).all()
        assert (fit.status == pk.Status.BAD_DATA).all()


@for_each_entry_point
def test_estimated_noise_round_trips(entry_point):
    call, y, operator = ENTRY_POINTS[entry_point]
    fit = call(y, None, operator, None)
    refit = call(y, fit.noise, operator, None)
    if entry_point == "deconvolve":
        # The margins of an image are imputed before its noise is resolved.
        assert (abs(refit.estimate - fit.estimate) < 0.25 * fit.stderr).all()
    else:
        assert_fits_close(
            [refit.estimate, refit.noise, refit.dof], [fit.estimate, fit.noise, fit.dof]
        )
        # A given noise has no uncertainty, which matters little with 30 or more observations.
        assert np.median(refit.stderr / fit.stderr) == pytest.approx(1, abs=0.1)


@for_each_entry_point
@pytest.mark.on_jax({"entry_point": "shrink", "xp": "jax-jit"})
def test_noise_broadcasts(xp, entry_point):
    call, y, operator = ENTRY_POINTS[entry_point]
    expected = call(y, NOISE, operator, None).estimate
    if is_slow_to_compile(entry_point, xp.name) and (
        xp.traced or entry_point in ("solve", "penalised")
    ):
        pytest.skip("compiled through the smallest entry point")
    for shape in [y.shape[1:], (3, 1), y.shape]:
        fit = xp(lambda y, noise: call(y, noise, operator, None), y, np.full(shape, NOISE))
        assert_fits_close([fit.estimate], [expected])


@for_each_entry_point
@pytest.mark.parametrize("library", ["jax", "torch"])
@pytest.mark.on_jax({"entry_point": "shrink"})
def test_vmap_matches_the_batch(entry_point, library):
    module = pytest.importorskip(library)
    call, y, operator = ENTRY_POINTS[entry_point]
    data = jnp.asarray(y) if library == "jax" else module.tensor(y)
    fit = module.vmap(lambda y: call(y, None, operator, None))(data)
    assert_fits_close(
        select_rows(pickle.loads(pickle.dumps(fit)), ...),
        select_rows(call(y, None, operator, None), ...),
    )


@pytest.mark.parametrize("entry_point", RUN_BY_NUMPY)
def test_eager_jax_input_gives_jax_results_of_its_dtype(entry_point):
    call, y, operator = ENTRY_POINTS[entry_point]
    fit = call(jnp.asarray(y, "float32"), NOISE, operator.astype("f4"), None)
    assert all(isinstance(field, jax.Array) for field in fit)
    assert {field.dtype for field in replace_flag_fields(fit)} == {np.dtype("f4")}


def test_axis_under_torch_vmap():
    torch = pytest.importorskip("torch")
    _, y, A = ENTRY_POINTS["solve"]
    fit = torch.vmap(lambda y: pk.solve(A, y, axis=0))(torch.tensor(y.T[None]))
    assert_fits_close([fit.estimate[0].T], [pk.solve(A, y).estimate])


def test_new_values_do_not_recompile(caplog):
    def call_entry_points(value):
        for entry_point, (call, y, operator) in ENTRY_POINTS.items():
            data = jnp.asarray(y * value)
            if entry_point not in ("shrink", "solve"):
                call(data, value, operator * value, None)
                continue
            call(data, value, operator * value, pk.rules.PosteriorMean(alpha=value))
            call(
                data, None, operator, pk.rules.UnbiasedRisk(pk.filters.Pinsker([value, 9], [value]))
            )
        pk.posterior(data, value, alpha=value).pmf.block_until_ready()
        pk.risk_estimate(data, value, pk.filters.Ridge([value]))
        pk.simulate(
            value / np.arange(1, 1025), value / 100, replications=int(100 * value), seed=int(value)
        )

    with jax.log_compiles():
        call_entry_points(1.0)
        assert "Compiling" in caplog.text
        caplog.clear()
        call_entry_points(2.0)
    assert "Compiling" not in caplog.text


def test_numpy_input_imports_no_other_backend():
    program = """
import sys, numpy as np, pinsker as pk
pk.solve(np.tri(50, 5), np.arange(50.0)); pk.posterior([1.0], 1).pmf
pk.smooth(np.arange(50) % 7); pk.deconvolve(np.tri(20), np.ones((3, 3)), noise=0.1)
pk.simulate([1.0, 0.5], backend="numpy", replications=10)
assert not {"jax", "torch", "pandas", "scipy", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_public_names_exist():
    for module in (pk, pk.filters, pk.rules, pk.theory, pk.plot):
        assert all(hasattr(module, name) for name in module.__all__)


def test_evicted_programs_are_freed():
    def count_live_executables(lengths):
        for length in lengths:
            double(jax.device_put(np.ones(length)))
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    double = ops.jit_kernel(lambda x: 2 * x)
    assert count_live_executables(range(1, 41)) == count_live_executables(range(41, 81))
