"""Each kernel against a plain reference, on every path that this CPU can run."""

import math

import numpy as np
import pytest
from kernels import ADD, GELU, Kernels, runnable_paths, tested_paths

from whisperq.decoding.merging import SINK_RATIO
from whisperq.kernels.library import WIDEST_PANEL, Kind, Norm, Owned, computes_rightly
from whisperq.kernels.weights import pack_floats, pack_integers

ROWS = [1, 2, 5, 7, 11, 13, 16, 17, 29, 65, 100]  # under, at and over each size of tile and of strip


@pytest.fixture(params=tested_paths())
def kernels(request):
    return Kernels(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_install_built_the_kernels():
    assert runnable_paths(), "Install whisperq again."


def packed(kernels, values, scales, bits, row_scale, bias=None, transposed=False):
    unsigned = (values + (1 << bits - 1)).astype(np.uint8)
    stored = unsigned[:, ::2] | unsigned[:, 1::2] << 4 if bits == 4 else unsigned
    stored = values.T.astype(np.int8) if transposed else stored
    return pack_integers(kernels.library, kernels.pool, stored, scales.astype("f"), bias, bits, row_scale)


def rounded(x, limit, group):
    blocks = x.reshape(len(x), -1, group)
    scale = np.maximum(np.abs(blocks).max(axis=2, keepdims=True) / np.float32(limit + 0.5), np.float32(1e-20))
    if limit == 63 and group > 64:  # each block is finer, as far as two of every four inputs keep a length of 90
        blocks = x.reshape(len(x), -1, 64)
        lengths = np.sqrt(np.square(blocks.reshape(len(x), -1, 16, 2, 2)).sum(axis=(2, 4)).max(axis=2, keepdims=True))
        own = np.maximum(np.abs(blocks).max(axis=2, keepdims=True) / np.float32(63.5), lengths / np.float32(90))
        scale = own.clip(np.float32(1e-20), scale)
    return (np.rint(blocks * (1 / scale)).clip(-limit, limit).astype(float) * scale).reshape(x.shape)


@pytest.mark.parametrize(
    ("bits", "groups", "row_scale", "transposed"),
    [(8, 1, True, True), (8, 1, False, False), (8, 3, False, False), (4, 3, False, False), (4, 1, True, False)],
)
def test_an_integer_product_is_that_of_the_rounded_rows(kernels, rng, bits, groups, row_scale, transposed):
    outputs, inputs, most = 45, 192, 1 << bits - 1
    # Small and large weights, so that on AVX2 some blocks take narrow sums and some do not
    values = (rng.integers(-most, most, (outputs, inputs)) * np.repeat([0.2, 1, 0.5], 64)).astype(int)
    scales, bias = rng.random((outputs, groups)).astype("f"), rng.random(outputs).astype("f")
    matrix = packed(kernels, values, scales, bits, row_scale, bias, transposed)
    weights, limit = values * scales.repeat(inputs // groups, axis=1), 63 if (bits, kernels.bits) == (8, 7) else 127
    for rows in ROWS:
        x = (rng.standard_normal((rows, inputs)) * rng.choice([0, 1e-3, 1, 50], (rows, 1))).astype("f")
        expected = rounded(x, limit, inputs if row_scale else 64) @ weights.T + bias
        error = np.abs(kernels.product(matrix, x, outputs) - expected)
        assert (error <= 1e-6 * np.abs(expected).max(axis=1, keepdims=True)).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("row_scale", [False, True])
def test_no_sum_saturates_or_wraps(kernels, bits, row_scale):
    """Each size of weight against the largest activations, which crosses the limit of a narrow sum exactly."""
    most, inputs = 1 << bits - 1, 1024
    limit = 63 if (bits, kernels.bits) == (8, 7) else 127
    signs = np.array([[1] * inputs, [-1] * inputs, [1, -1] * (inputs // 2), [1, 1, -1, -1] * (inputs // 4)])
    for size in sorted({-most, most - 1, *range(-min(most, 19), min(most, 19))}):
        values = (size * signs).clip(-most, most - 1)
        matrix = packed(kernels, values, np.ones((4, 1)), bits, row_scale)
        for rows in (4, 28):
            x = np.resize(signs, (rows, inputs))
            found = kernels.product(matrix, (x * (limit + 0.5)).astype("f"), 4)
            np.testing.assert_array_equal(found, limit * x @ values.T)


def test_with_seven_bits_an_outlier_costs_only_its_own_block(kernels, rng):
    x, values = rng.standard_normal((20, 512)).astype("f"), rng.integers(-60, 60, (16, 512))
    x[:, 0], values[:, 0] = 100, 0
    found = kernels.product(packed(kernels, values, np.ones((16, 1)), 8, row_scale=True), x, 16)
    assert np.std(found - x @ values.T) <= 1.01 * np.std((rounded(x, 127, 512) - x) @ values.T)


@pytest.mark.parametrize("halves", [False, True])
def test_a_float_product_and_what_follows_it(kernels, rng, halves):
    outputs, inputs = 37, 601
    values, bias = (rng.standard_normal((inputs, outputs)) / 8).astype("f"), rng.random(outputs).astype("f")
    values = values.astype(np.float16).astype("f") if halves else values
    matrix = pack_floats(kernels.library, kernels.pool, values, bias, Kind.HALF if halves else Kind.FLOAT)
    for rows in ROWS:
        x = rng.standard_normal((rows, inputs)).astype("f")
        plain = x.astype(float) @ values + bias
        np.testing.assert_allclose(kernels.product(matrix, x, outputs), plain, atol=2e-5)
        np.testing.assert_allclose(kernels.product(matrix, x, outputs, ADD, onto=3), plain + 3, atol=2e-5)
        gelu = plain * (1 + np.vectorize(math.erf)(plain / 2**0.5)) / 2
        np.testing.assert_allclose(kernels.product(matrix, x, outputs, GELU), gelu, atol=2e-5)


def bfloats(x):
    """By way of its eight significant bits."""
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


@pytest.mark.parametrize("inputs", [31, 64, 240])
def test_a_bfloat16_product_is_that_of_the_rounded_factors(kernels, rng, inputs):
    values, bias = rng.standard_normal((inputs, 45)).astype("f"), rng.random(45).astype("f")
    matrix = pack_floats(kernels.library, kernels.pool, values, bias, Kind.BFLOAT)
    for rows in ROWS:
        x = rng.standard_normal((rows, inputs)).astype("f")
        expected = bfloats(x) @ bfloats(values) + bias
        np.testing.assert_allclose(kernels.product(matrix, x, 45, ADD, onto=3), expected + 3, atol=5e-5)


@pytest.mark.parametrize(("bits", "groups", "row_scale"), [(8, 1, True), (8, 1, False), (4, 3, False), (4, 1, True)])
def test_a_row_gets_the_same_alone_as_among_others(kernels, rng, bits, groups, row_scale):
    """On AMX, one goes through vectors and the others through tiles."""
    matrix = packed(
        kernels, rng.integers(-8, 8, (45, 192)), rng.random((45, groups)), bits, row_scale, rng.random(45, "f")
    )
    x = rng.standard_normal((90, 192)).astype("f")
    alone = np.vstack([kernels.product(matrix, row[None], 45, GELU) for row in x])
    np.testing.assert_array_equal(kernels.product(matrix, x, 45, GELU), alone)


def test_the_check_on_loading_passes(kernels):
    assert computes_rightly(kernels.library)


def test_every_float16_is_stored_exactly(kernels):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)].astype("f")[None]
    matrix = pack_floats(kernels.library, kernels.pool, values, None, Kind.HALF)
    np.testing.assert_array_equal(kernels.product(matrix, np.ones((1, 1), "f"), values.size), values)


def test_gelu_holds_at_the_extremes(kernels):
    x = np.array([[-1e30], [-1e4], [-20], [0], [20], [1e4], [1e30]], "f")
    matrix = pack_floats(kernels.library, kernels.pool, np.ones((1, 1), "f"), None, Kind.FLOAT)
    np.testing.assert_allclose(kernels.product(matrix, x, 1, GELU), np.maximum(x, 0), atol=1e-20)


def test_a_norm(kernels, rng):
    weight, bias = rng.random((2, 64), "f")
    x = (rng.standard_normal((29, 64)) * rng.choice([0, 1, 1e3], (29, 1)) + 5).astype("f")
    wide = x.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * weight + bias
    kernels.library("norm", kernels.settings, Norm(weight.ctypes.data, bias.ctypes.data), x, len(x))
    np.testing.assert_allclose(x, expected, atol=1e-5)


def attention(query, key, value, log_weights):
    scores = query @ key.T / 8 + log_weights
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True) @ value


@pytest.mark.parametrize("frames", [1, 2, 63, 64, 65, 203])
@pytest.mark.parametrize(("integers", "bfloat", "tolerance"), [(0, 0, 2e-5), (0, 1, 0.004), (1, 0, 0.05), (1, 1, 0.05)])
def test_attention(kernels, rng, frames, integers, bfloat, tolerance):
    query, key, value = rng.standard_normal((3, frames, 64))
    # An offset that all frames share, and channels of unlike size, must cost the integers nothing.
    key, sizes = key + 20 * rng.standard_normal(64), rng.choice([0.01, 1, 30], 64)
    value = (value + 20) * sizes
    log_weights = np.log(rng.integers(1, 30, frames)).astype("f")
    expected = attention(query, key, value, log_weights)
    error = (kernels.attend(query, key, value, log_weights, integers, bfloat) - expected) / sizes
    assert np.sqrt(np.square(error).mean()) <= tolerance * (0.4 if integers else 1)
    assert np.abs(error).max() <= 5 * tolerance


def test_a_sink_does_not_round_the_other_frames_away(kernels):
    """Each of them has a thousandth of its weight, and together they have half."""
    value, log_weights = np.ones((1024, 64)), np.zeros(1024, "f")
    value[0], log_weights[0] = 0, np.log(1000)
    found = kernels.attend(np.zeros_like(value), np.zeros_like(value), value, log_weights, integers=True)
    np.testing.assert_allclose(found, 0.5, atol=0.02)


def test_the_largest_scores_fit_their_sums(kernels):
    signs = np.resize([[1.0], [-1.0]], (70, 1)) * np.ones(64)
    found = kernels.attend(100 * signs, 100 * signs, signs, np.zeros(70, "f"), integers=True)
    np.testing.assert_allclose(found, signs, atol=1e-5)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_numbers_that_are_not_finite_harm_only_the_result(kernels, rng, poison):
    x = rng.standard_normal((7, 64)).astype("f")
    matrix = packed(kernels, rng.integers(-128, 128, (16, 64)), np.ones((16, 1)), 8, row_scale=True)
    clean = kernels.product(matrix, x, 16)
    x[3, 5] = poison
    np.testing.assert_array_equal(np.delete(kernels.product(matrix, x, 16), 3, 0), np.delete(clean, 3, 0))
    kernels.attend(x, x, x, np.zeros(7, "f"), integers=True)
    sizes, ones = np.ones(7, "f"), np.ones(64, "f")
    kernels.library("merge", kernels.settings, Norm(ones.ctypes.data, ones.ctypes.data), x, sizes, 7, 7, 3, SINK_RATIO)
    assert sizes[:4].sum() == 7


def test_merging_joins_the_most_alike_and_spares_sinks_and_padding(kernels, rng):
    x, sizes = rng.standard_normal((40, 64)).astype("f"), np.ones(40, "f")
    x[3], sizes[3] = x[2] + 0.01 * rng.standard_normal(64), 3
    x[21] = x[20] + 0.02 * rng.standard_normal(64)
    x[10] = x[11] = 40 * x[10]
    x[35] = x[36]
    expected = np.delete(x, [3, 21], 0)
    expected[2], expected[19] = (x[2] + 3 * x[3]) / 4, (x[20] + x[21]) / 2
    ones = np.ones(64, "f")
    kernels.library(
        "merge", kernels.settings, Norm(ones.ctypes.data, ones.ctypes.data), x, sizes, 40, 30, 2, SINK_RATIO
    )
    np.testing.assert_allclose(x[:38], expected, atol=1e-6)
    assert {at: size for at, size in enumerate(sizes[:38]) if size > 1} == {2: 4, 19: 2}


@pytest.mark.parametrize(("integers", "rare"), [(False, 0), (True, 0), (True, 1999)])
def test_the_shortlist_changes_no_choice_and_no_probability(kernels, rng, integers, rare):
    size, text, rows = 3001, 2903, 27
    stored = rng.integers(0, 256, (size, 64), np.uint8) if integers else rng.standard_normal((size, 64)).astype("f") + 2
    scales = (rng.random((size, 1)).astype("f") + 1) / 100 if integers else None
    table = (stored - 128.0) * scales if integers else stored
    nibbles, nibble_scales = rng.integers(0, 256, (rare, 32), np.uint8), rng.uniform(-0.3, 0.3, (rare, 1)).astype("f")
    table = np.insert(table, 900, (np.hstack([nibbles & 15, nibbles >> 4]) - 8.0) * nibble_scales, axis=0)[:size]
    x = rng.standard_normal((rows, 64)).astype("f")
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    expected = x.astype(float) @ table.T
    barred = np.isin(np.arange(text), np.argsort(-expected[:, :text])[:, :3])  # the likeliest of each row
    parts = stored, scales, 64, text, barred, 900, rare, nibbles, nibble_scales
    head = Owned(kernels.library, "head", kernels.settings, size, *parts)
    logits, ones, zeros = np.empty((rows, size + WIDEST_PANEL), "f"), np.ones(64, "f"), np.zeros(64, "f")
    norm = Norm(ones.ctypes.data, zeros.ctypes.data)
    kernels.library("logits", kernels.settings, norm, head, None, x, rows, logits, logits.shape[1])
    exact = np.abs(logits[:, :size] - expected) < 1e-3
    assert exact[:, text:].all() and exact.mean() < 0.5
    allowed = np.where(barred, -np.inf, expected[:, :text])
    best, special = allowed.max(axis=1, keepdims=True), expected[:, text:].max(axis=1, keepdims=True)
    assert exact[:, :text][allowed > np.minimum(best - 4, np.maximum(best, special) - 9)].all()
    totals = [np.logaddexp.reduce(each, axis=1) for each in (logits[:, :size].astype(float), expected)]
    np.testing.assert_allclose(*totals, atol=1e-3)
