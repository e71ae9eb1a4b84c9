"""Measure, on a GPU, what docs/configuration.md says of sums and of TF32. Prints one JSON line for each case.

An error is relative to the product in fp64. A bias is the share by which a product comes out too large.
"""

import json

import torch
import triton
import triton.language as tl

from nmt.engine.kernels.fused.common import dot


@triton.jit
def product_kernel(A, B, OUT, ROUNDS: tl.constexpr, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE * SIZE + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    a, b = tl.load(A + i), tl.load(B + i)
    tl.store(OUT + i, dot(a, b, None, "tf32") if ROUNDS else tl.dot(a, b, input_precision="tf32"))


def report(case, found, a, b):
    exact = a.double() @ b.double()
    error, bias = (found - exact).norm() / exact.norm(), (found * exact).sum() / exact.square().sum() - 1
    print(json.dumps({"case": case, "error": float(f"{error:.3g}"), "bias": float(f"{bias:.3g}")}))


def main():
    torch.manual_seed(0)
    matmul = torch.backends.cuda.matmul
    for name, dtype in {"fp16": torch.float16, "bf16": torch.bfloat16}.items():
        for rows in (40, 1000):  # the gradient of the output layer's input, which sums over the vocabulary
            a, b = (torch.randn(shape, device="cuda", dtype=dtype) for shape in ((rows, 30016), (30016, 256)))
            for allowed in (True, False):
                setattr(matmul, f"allow_{name}_reduced_precision_reduction", allowed)
                report(f"{name}, {rows} rows, reduced-precision sums {'on' if allowed else 'off'}", a @ b, a, b)
    a, b, out = (torch.randn(512, 64, 64, device="cuda") for _ in range(3))
    matmul.allow_tf32 = True
    report("tf32, cuBLAS", a @ b, a, b)
    for rounds in (False, True):
        product_kernel[(len(a),)](a, b, out, rounds, 64)
        report(f"tf32, Triton, operands {'rounded' if rounds else 'cut'}", out, a, b)


if __name__ == "__main__":
    main()
