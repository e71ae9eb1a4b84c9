"""The GRU's gates, forward and backward, for the kernels that hold them."""

import triton
import triton.language as tl

from nmt.engine.kernels.fused.common import AGAIN, ONCE, load, rounded, sigmoid, tanh


@triton.jit
def load_gates(pointer, mask, H: tl.constexpr, EVICT: tl.constexpr = AGAIN):
    return load(pointer, mask, EVICT), load(pointer + H, mask, EVICT), load(pointer + 2 * H, mask, EVICT)


@triton.jit
def store_gates(pointer, gates, mask, H: tl.constexpr, EVICT: tl.constexpr = AGAIN):
    for gate in tl.static_range(3):
        tl.store(pointer + gate * H, gates[gate], mask, eviction_policy=EVICT)


@triton.jit
def store_for_product(pointer, gates, mask, H: tl.constexpr, PRECISION: tl.constexpr):
    for gate in tl.static_range(3):
        tl.store(pointer + gate * H, rounded(gates[gate], PRECISION), mask)


@triton.jit
def apply_gates(from_input, from_state, old, saved, live, H: tl.constexpr):
    """The new state. What the backward pass needs goes to `saved`."""
    reset = sigmoid(from_input[0] + from_state[0], saved)
    update = sigmoid(from_input[1] + from_state[1], saved)
    candidate = tanh(from_input[2] + reset * from_state[2], saved)
    store_gates(saved, (reset, update, candidate), live, H, ONCE)
    tl.store(saved + 3 * H, from_state[2], live, eviction_policy=ONCE)
    return update * old + (1 - update) * candidate


@triton.jit
def gate_slopes(saved, old, live, H: tl.constexpr):
    """What `gates_backward` multiplies by. This much is known before the gradient arrives."""
    reset, update, candidate = load_gates(saved, live, H, ONCE)
    to_candidate = (1 - update) * (1 - candidate * candidate)
    to_reset = to_candidate * load(saved + 3 * H, live, ONCE) * reset * (1 - reset)
    return to_reset, (load(old, live, ONCE) - candidate) * update * (1 - update), to_candidate, reset, update


@triton.jit
def gates_backward(d_new, slopes):
    """The gradients of `from_input`, `from_state` and `old`."""
    d_reset, d_update, d_candidate = d_new * slopes[0], d_new * slopes[1], d_new * slopes[2]
    return (d_reset, d_update, d_candidate), (d_reset, d_update, d_candidate * slopes[3]), d_new * slopes[4]
