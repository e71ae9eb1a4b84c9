"""A user's module behind our `Model`, with a check of its contract at every call."""

import inspect
import pkgutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.flop_counter import FlopCounterMode

from nmt.errors import UserError
from nmt.model.custom.config import CustomConfig
from nmt.model.family import Totals
from nmt.model.interface import Model

CONTRACT = "docs/models.md has the contract."
VALUES_A_PARAMETER_ROOT = 8  # its inside is unknown, so a token's working memory is guessed from its size


class Decoding(NamedTuple):
    """The module's own state: tensors, in any tuples, lists and dictionaries, each with a row for each hypothesis."""

    tensors: Any

    def select(self, rows: Tensor, sentences: Tensor | None) -> "Decoding":
        return Decoding(tree_map(lambda part: part[rows] if isinstance(part, Tensor) else part, self.tensors))


class CustomModel(Model):
    def __init__(self, config: CustomConfig, source_vocab_size: int, target_vocab_size: int) -> None:
        super().__init__()
        self.config, self.source_vocab_size, self.target_vocab_size = config, source_vocab_size, target_vocab_size
        self.name = str(config._target_)
        self.module: Any = self._instance()
        offered = [name for name in ("start", "step") if callable(getattr(self.module, name, None))]
        if len(offered) == 1:
            raise UserError(f"{self.name} has a method {offered[0]}, but decoding needs start and step. {CONTRACT}")
        self.can_search = bool(offered)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise UserError(f"{self.name} has no parameters to train.")

    def _instance(self) -> nn.Module:
        try:
            kind = pkgutil.resolve_name(self.name)
        except (ImportError, AttributeError) as error:
            raise UserError(f"Cannot import model._target_={self.name}: {error}. Is it on PYTHONPATH?") from error
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise UserError(f"model._target_={self.name} is not a subclass of torch.nn.Module. {CONTRACT}")
        sizes = self.source_vocab_size, self.target_vocab_size
        self._require_arguments(
            kind, "__init__(source_vocab_size, target_vocab_size, ...)", *sizes, **self.config.options
        )
        module = kind(*sizes, **self.config.options)
        if type(module).forward is nn.Module.forward:
            raise UserError(f"{self.name} has no forward method. {CONTRACT}")
        self._require_arguments(module.forward, "forward(source, source_length, target)", None, None, None)
        self._make_storable(module)
        for part in module.modules():
            if isinstance(part, nn.RNNBase):  # on a GPU it would move its weights out of the optimiser's buffer
                part.flatten_parameters = _keep_in_place  # type: ignore[method-assign]
                warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
        return module

    def _make_storable(self, module: nn.Module) -> None:
        """A checkpoint takes only finite tensors. So a mask of -inf is left out, and comes back as it was built."""
        masks = {}
        for name, value in module.state_dict(keep_vars=True).items():
            if not isinstance(value, Tensor):
                raise UserError(f"The state_dict of {self.name} may hold only tensors, and {name} is none. {CONTRACT}")
            if nn.parameter.is_lazy(value):
                raise UserError(f"{self.name} has a lazy {name}. Give each layer its sizes in __init__. {CONTRACT}")
            if not value.requires_grad and not value.isfinite().all():
                masks[name] = value.clone()

        def leave_out(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: object) -> None:
            for name, mask in masks.items():
                if torch.equal(state[prefix + name], mask.to(state[prefix + name])):
                    del state[prefix + name]

        def put_back(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: object) -> None:
            for name, mask in masks.items():
                state.setdefault(prefix + name, mask)

        module.register_state_dict_post_hook(leave_out)
        module.register_load_state_dict_pre_hook(put_back)

    def _require_arguments(self, function: Any, wanted: str, /, *arguments: object, **options: object) -> None:
        try:
            inspect.signature(function).bind(*arguments, **options)
        except TypeError as error:
            raise UserError(f"{self.name} cannot be called as {wanted}: {error}. {CONTRACT}") from error

    def _checked(self, method: str, logits: object, *shape: int) -> Tensor:
        if not isinstance(logits, Tensor) or logits.shape != shape or not logits.is_floating_point():
            found = f"{logits.dtype} {list(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UserError(f"{self.name}.{method} must give logits of shape {list(shape)}, not {found}. {CONTRACT}")
        return logits

    def initialize(self, seed: int) -> Self:
        """A module draws its own weights as it is built."""
        torch.manual_seed(seed)
        self.module = self._instance()
        self._require_a_fair_model()
        return self

    def _require_a_fair_model(self) -> None:
        """One that peeks at the word to predict, or at padding, would train to a fine loss and translate nothing."""
        source = torch.arange(2, 8).view(2, 3) % self.source_vocab_size
        target, lengths = torch.arange(2, 8).view(2, 3) % self.target_vocab_size, torch.tensor([3, 2])
        with _evaluating(self):
            logits = self.logits(source, lengths, target)
            if not logits.requires_grad:
                raise UserError(f"The logits of {self.name} do not depend on its parameters. {CONTRACT}")
            other_target, other_padding = target.clone(), source.clone()
            other_target[:, 1:], other_padding[1, 2] = (target[:, 1:] + 1) % self.target_vocab_size, 0
            if not _alike(self.logits(source, lengths, other_target)[:, :2], logits[:, :2]):
                raise UserError(
                    f"In {self.name}, the logits at a position change with the target's word there or later. "
                    f"They may depend only on the words before it. {CONTRACT}"
                )
            if not _alike(self.logits(other_padding, lengths, target), logits):
                raise UserError(f"The logits of {self.name} change with the source's padding. {CONTRACT}")
            if self.can_search:
                first, state = self.step(None, self.start(source, lengths))
                if not _alike(torch.stack([first, self.step(target[:, 0], state)[0]], 1), logits[:, :2]):
                    raise UserError(f"In {self.name}, start and step give other logits than forward does. {CONTRACT}")

    def logits(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor:
        logits = self.module(source, source_length, target)
        return self._checked("forward", logits, *target.shape, self.target_vocab_size)

    def alignment(self, source: Tensor, source_length: Tensor, target: Tensor) -> None:
        return None

    def start(self, source: Tensor, source_length: Tensor) -> Decoding:
        if not self.can_search:
            raise UserError(f"{self.name} cannot translate: it has no start and step methods. {CONTRACT}")
        return self._state("start", self.module.start(source, source_length), len(source))

    def step(self, words: Tensor | None, decoding: Decoding) -> tuple[Tensor, Decoding]:
        rows = next(len(part) for part in tree_leaves(decoding.tensors) if isinstance(part, Tensor))
        result = self.module.step(words, decoding.tensors)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UserError(f"{self.name}.step must give the logits and the new state. {CONTRACT}")
        return self._checked("step", result[0], rows, self.target_vocab_size), self._state("step", result[1], rows)

    def _state(self, method: str, tensors: Any, rows: int) -> Decoding:
        first_axes = {part.shape[:1] for part in tree_leaves(tensors) if isinstance(part, Tensor)}
        if first_axes != {(rows,)}:
            raise UserError(f"The state from {self.name}.{method} must be tensors of {rows} rows each. {CONTRACT}")
        return Decoding(tensors)

    def search_values(self, source_length: int, output_length: int, beam_size: int) -> int:
        return beam_size * sum(self.scoring_values(source_length, output_length))

    def scoring_values(self, source_length: int, target_length: int) -> tuple[int, int]:
        return self._values_a_token * source_length, self._values_a_token * target_length

    @cached_property
    def _values_a_token(self) -> int:
        return VALUES_A_PARAMETER_ROOT * int(sum(parameter.numel() for parameter in self.parameters()) ** 0.5)

    def counted_flops(self, totals: Totals) -> float:
        """By torch's counter, on one pair of the run's mean lengths."""
        lengths = [max(round(tokens / totals.sentences), 1) for tokens in (totals.source_tokens, totals.target_tokens)]
        source, target = (torch.zeros(1, length, dtype=torch.long) for length in lengths)
        # The counter knows no CPU kernel for attention or for a whole LSTM, only the products inside them.
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            FlopCounterMode(display=False) as counter,
        ):
            self(source, torch.tensor(lengths[:1]), target, torch.tensor(lengths[1:])).sum().backward()
        return counter.get_total_flops() * (totals.source_tokens + totals.target_tokens) / sum(lengths)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    model.eval()
    try:
        yield
    finally:
        model.train()


def _keep_in_place() -> None:
    pass


def _alike(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)
