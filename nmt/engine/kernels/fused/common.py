"""Pieces that several kernels share."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

# Cache policies. What a recurrence reads or writes once must not push its weights out.
ONCE, AGAIN = tl.constexpr("evict_first"), tl.constexpr("")
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def dot_precision(dtype: torch.dtype) -> str:
    """Triton's default for float32 is TF32; follow torch's switch instead."""
    return "tf32" if dtype == torch.float32 and torch.backends.cuda.matmul.allow_tf32 else "ieee"


@triton.jit
def widen(x):
    """Arithmetic is in float32 at least."""
    return x if x.dtype == tl.float64 else x.to(tl.float32)


@triton.jit
def load(pointer, mask, EVICT: tl.constexpr = AGAIN):
    return widen(tl.load(pointer, mask, 0.0, eviction_policy=EVICT))


@triton.jit
def zeros_for(pointer, shape):
    return widen(tl.zeros(shape, pointer.dtype.element_ty))


@triton.jit
def rounded(x, PRECISION: tl.constexpr):
    """To the nearest TF32, as cuBLAS does. Tensor cores would cut the bits off, which shrinks every product."""
    if PRECISION == "tf32" and not INTERPRETED:
        x = tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    return x


@triton.jit
def dot(a, b, total, PRECISION: tl.constexpr):
    """total + a @ b, summed in at least float32. `total` may be None. "fp64" multiplies float32 values in float64."""
    wide: tl.constexpr = tl.float64 if a.dtype == tl.float64 else tl.float32
    if PRECISION == "fp64":
        product = tl.dot(a.to(tl.float64), b.to(tl.float64), None, "ieee", out_dtype=tl.float64).to(wide)
        total = product if total is None else total + product
    else:
        total = tl.dot(rounded(a, PRECISION), rounded(b, PRECISION), total, PRECISION, out_dtype=wide)
    return total


@triton.jit
def tanh(x, stored_at):
    """The hardware's tanh is good to 2^-11, as float16 is, so it serves when `stored_at` holds half precision."""
    if INTERPRETED:
        y = 2 * tl.sigmoid(2 * x) - 1
    elif stored_at.dtype.element_ty.primitive_bitwidth == 16:
        y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        y = libdevice.tanh(x)
    return y


@triton.jit
def sigmoid(x, stored_at):
    return 0.5 * tanh(0.5 * x, stored_at) + 0.5


@triton.jit
def prefetch(pointers):
    """Start moving these 32-byte sectors into the L2 cache."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [pointers], tl.int32, False, 1)


@triton.jit
def await_previous_kernel(EARLY: tl.constexpr):
    """With EARLY, a kernel starts while the previous one still runs, and stops here until that has finished.

    Before this point it may only load what was written before the last ordinary launch: weights, the batch, keys,
    what the forward pass saved. Every recurrence and every stack of layers begins with such a launch.
    """
    if EARLY:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
