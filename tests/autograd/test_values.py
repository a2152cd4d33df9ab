"""What the fused ops compute, against their definitions.

A gradient check passes an op whose forward and backward are wrong alike, and a kernel agrees with its
reference on a constant that they share. Stored models depend on those constants, so they are spelt out here.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax

from amxsmall.autograd import Tensor, gradients
from amxsmall.autograd.attention import decay_attention, window_attention
from amxsmall.autograd.layers import rms_norm
from amxsmall.autograd.losses import binary_cross_entropy, cosine_distance, cross_entropy
from amxsmall.autograd.tensor import matmul
from amxsmall.kernels.quantise import round_to_bf16

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
N, C = 6, 4
T, E = 9, 16
WHOLE = np.array([0, T])


@given(rngs, st.sampled_from([0, 0.2]))
def test_cross_entropy_is_a_weighted_mean_over_rows(rng, smoothing):
    logits, target, weight = rng.standard_normal((N, C)), rng.integers(0, C, N), rng.random(N)
    wanted = (1 - smoothing) * np.eye(C)[target] + smoothing / C
    expected = -np.mean(weight * np.sum(wanted * log_softmax(logits, axis=1), axis=1))
    assert_allclose(cross_entropy(logits, target, weight, smoothing=smoothing).data, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cross_entropy_passes_over_a_masked_class(dtype):
    logits = Tensor(np.array([[0, -np.inf, 0]], dtype), requires_grad=True)
    loss = cross_entropy(logits, np.array([2]))
    assert_allclose(loss.data, np.log(2), rtol=1e-5)
    assert_allclose(gradients(loss)[logits], [[0.5, 0, -0.5]], atol=1e-6)


def test_cross_entropy_does_not_read_a_negative_target_from_the_end():
    with pytest.raises(ValueError, match="count from 0"):
        cross_entropy(np.zeros((1, 3)), np.array([-1]))


@given(rngs)
def test_binary_cross_entropy_adds_classes_and_averages_rows(rng):
    logits, targets = rng.standard_normal((N, C)), rng.random((N, C))
    each = -targets * np.log(expit(logits)) - (1 - targets) * np.log(expit(-logits))
    assert_allclose(binary_cross_entropy(logits, targets).data, each.sum(axis=1).mean())


def test_cosine_distance_ignores_lengths_and_averages_rows():
    x, targets = np.array([[3.0, 4], [1, 0], [0, 0]]), np.array([[0.0, 2], [-5, 0], [1, 1]])
    assert_allclose(cosine_distance(x, targets).data, (0.2 + 2 + 1) / 3)


@given(rngs, st.sampled_from([0, 1e-3, 1, 1e3]), st.sampled_from([np.float32, np.float64]))
def test_rms_norm_adds_a_millionth_to_the_mean_square(rng, size, dtype):
    x, gain = (size * rng.standard_normal((N, 40))).astype(dtype), rng.standard_normal(40).astype(dtype)
    expected = gain * x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1e-6)
    assert_allclose(rms_norm(x, gain).data, expected, rtol=1e-5)


@given(rngs, st.integers(0, T), st.integers(0, T))
def test_window_attention_turns_channel_pairs_by_distance(rng, behind, beyond):
    q, k, v = rng.standard_normal((3, T, E))
    # As a complex number, a pair of channels turns by one multiplication.
    q_pairs, k_pairs = (x[:, : E // 2] + 1j * x[:, E // 2 :] for x in (q, k))
    frequencies, expected = 10_000 ** (-np.arange(0, E, 2) / E), []
    for t in range(T):
        seen = np.arange(max(t - behind, 0), min(t + beyond + 1, T))
        turned = q_pairs[t] * np.exp(1j * np.outer(t - seen, frequencies))
        scores = np.sum(turned * k_pairs[seen].conj(), axis=1).real / np.sqrt(E)
        expected.append(softmax(scores) @ v[seen])
    found = window_attention(np.hstack([q, k, v]), WHOLE, heads=1, head_width=E, window=(behind, beyond))
    assert_allclose(found.data, expected, atol=1e-12)


@pytest.mark.parametrize("resting", [[-1.5], [-1.5, -5], [-1.5, -3.25, -5]])
@given(rng=rngs)
def test_decay_attention_is_a_memory_that_each_heads_gate_fades(resting, rng):
    H = len(resting)
    (q, k, v), gates = rng.standard_normal((3, T, H, E)), 3 * rng.standard_normal((T, H))
    memory, expected = np.zeros((H, E, E)), []
    for t in range(T):
        kept = 1 - expit(gates[t] + resting)
        memory = kept[:, None, None] * memory + np.einsum("hk,hv->hkv", k[t], v[t])
        expected.append(np.einsum("hk,hkv->hv", q[t], memory).ravel())
    projected = np.hstack([x.reshape(T, -1) for x in (q, k, v, gates)])
    assert_allclose(
        decay_attention(projected, WHOLE, heads=H, bidirectional=False).data, expected, atol=1e-10
    )


@given(rngs)
def test_all_three_products_of_a_matmul_keep_its_precision(rng):
    a, b, dy = (rng.standard_normal(shape, np.float32) for shape in [(N, E), (E, C), (N, C)])
    left, right = Tensor(a, requires_grad=True), Tensor(b, requires_grad=True)
    y = matmul(left, right, precision="bf16")
    found = gradients((y * dy).sum())
    a, b, dy = map(round_to_bf16, (a, b, dy))
    for product, expected in (y.data, a @ b), (found[left], dy @ b.T), (found[right], a.T @ dy):
        assert_allclose(product, expected, atol=1e-5)
