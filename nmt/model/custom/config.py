"""The settings that name a user's module. Imports nothing slow, and not the module itself until it is built."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from nmt.errors import UserError
from nmt.model.family import ModelConfig, Totals

if TYPE_CHECKING:
    from nmt.model.custom.model import CustomModel


@dataclass
class CustomConfig(ModelConfig):
    family: str = "custom"
    _target_: str | None = None  # package.module.Class
    share_embeddings: bool = False  # one vocabulary for both languages
    options: dict[str, Any] = field(default_factory=dict)  # the class's keyword arguments

    changeable_on_resume: ClassVar[tuple[str, ...]] = ("_target_",)  # the class may have moved
    named_again: ClassVar[tuple[str, ...]] = ("_target_",)  # importing runs code

    @classmethod
    def arranged(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Any key that is not ours is an option of the class."""
        own = {key: value for key, value in settings.items() if key in cls.__dataclass_fields__}
        options = {key: value for key, value in settings.items() if key not in own}
        if not isinstance(own.setdefault("options", {}), Mapping):
            raise UserError("model.options is reserved: it holds all the other options of your class.")
        return own | {"options": dict(own["options"]) | options}

    @property
    def shares_vocabulary(self) -> bool:
        return self.share_embeddings

    def validate(self) -> None:
        if not re.fullmatch(r"\w+(\.\w+)+", self._target_ or ""):
            given = f", not {self._target_}" if self._target_ else ""
            raise UserError(f"model._target_ must name your module's class, as package.module.Class{given}.")
        for key, value in self.options.items():
            try:
                json.dumps(value, allow_nan=False)
            except (TypeError, ValueError):
                message = f"model.{key}={value} cannot be stored in a result, which is JSON. Pass it as text, or null."
                raise UserError(message) from None

    def describe(self) -> str:
        return ", ".join([str(self._target_), *(f"{key} {value}" for key, value in self.options.items())])

    def build(self, source_vocab_size: int, target_vocab_size: int) -> "CustomModel":
        from nmt.model.custom.model import CustomModel

        return CustomModel(self, source_vocab_size, target_vocab_size)

    def parameter_count(self, source_vocab_size: int, target_vocab_size: int) -> int:
        """Not every module can be built without memory."""
        return sum(parameter.numel() for parameter in self.build(source_vocab_size, target_vocab_size).parameters())

    def training_flops(self, totals: Totals) -> float:
        return self.build(totals.source_vocab_size, totals.target_vocab_size).counted_flops(totals)

    def looked_up_parameters(self, source_vocab_size: int, target_vocab_size: int) -> int:
        return 0  # autograd writes every gradient in full
