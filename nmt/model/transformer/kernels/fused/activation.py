"""The activations and their slopes, for the kernels that apply them."""

import triton
import triton.language as tl

from nmt.engine.kernels.fused.common import widen

ROOT_HALF, NORMAL_PEAK = tl.constexpr(0.7071067811865476), tl.constexpr(0.3989422804014327)


@triton.jit
def _gate(x, ACTIVATION: tl.constexpr):
    """GELU and swish both multiply their input by this."""
    return 0.5 + 0.5 * tl.erf(x * ROOT_HALF) if ACTIVATION == "gelu" else 1 / (1 + tl.exp(-x))


@triton.jit
def activated(x, ACTIVATION: tl.constexpr):
    """NaN stays NaN, which `tl.maximum` would hide."""
    return tl.where(x < 0, 0.0, x) if ACTIVATION == "relu" else x * _gate(x, ACTIVATION)


@triton.jit
def through_activation(d, kept, ACTIVATION: tl.constexpr):
    """`kept` is a ReLU's output, or another activation's input."""
    if ACTIVATION == "relu":
        d = tl.where(kept > 0, d, 0.0)
    else:
        x = widen(kept)
        gate = _gate(x, ACTIVATION)
        d *= gate + x * (tl.exp(-0.5 * x * x) * NORMAL_PEAK if ACTIVATION == "gelu" else gate * (1 - gate))
    return d
