"""The operations that all families share, twice: `fused` in Triton, and `plain` in PyTorch.

They write into buffers that the caller owns. `plain` documents each one, and is what a CPU runs.
"""

from typing import Literal, Protocol

from torch import Tensor

from nmt.engine.kernels.layout import AdamGroup, Objective, OutputLayer

KernelSet = Literal["fused", "plain"]


class Loss(Protocol):
    @property
    def d_logits(self) -> Tensor | None:
        """None if they are never stored."""

    def forward(self, hidden: Tensor, labels: Tensor, costs: Tensor) -> None: ...

    def hidden_gradient(self, labels: Tensor, d_hidden: Tensor) -> None: ...

    def layer_gradients(self, hidden: Tensor, labels: Tensor) -> None: ...


class Kernels(Protocol):
    WIDTH_MULTIPLE: int  # every width is padded to this

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, add: Tensor | None = None) -> None: ...

    def column_sums(self, x: Tensor, out: Tensor) -> None: ...

    def embed(self, ids: Tensor, table: Tensor, out: Tensor, scale: float) -> None: ...

    def embed_backward_(
        self, ids: Tensor, d_out: Tensor, d_table: Tensor, touched: Tensor | None, scale: float
    ) -> None: ...

    def clear_touched_(self, d_table: Tensor, touched: Tensor) -> None: ...

    def dropout_(self, x: Tensor, rate: float, seed: Tensor, site: int) -> None: ...

    def make_loss(self, layer: OutputLayer, objective: Objective, most_tokens: int) -> Loss: ...

    def sum_squares(self, gradient: Tensor, touched: Tensor | None, out: Tensor) -> None: ...

    def judge_update_(self, control: Tensor, cost: Tensor, squares: Tensor, log: Tensor, scales_loss: bool) -> None: ...

    def adam_(self, group: AdamGroup, control: Tensor) -> None: ...

    def catch_up_(self, group: AdamGroup, control: Tensor, ids: Tensor | None) -> None: ...


def load_kernels(name: KernelSet) -> Kernels:
    """Triton is slow to import, and not installed on every platform."""
    if name == "fused":
        from nmt.engine.kernels import fused

        return fused
    from nmt.engine.kernels import plain

    return plain
