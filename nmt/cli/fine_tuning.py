"""With `init_from`, a run's `model.*` settings come from that model, so that all its files state the real shape."""

import copy
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from nmt.cli.composer import NAMED_AGAIN, Composer
from nmt.config import RunConfig
from nmt.errors import UserError
from nmt.model.family import ModelConfig


class Origins:
    """Reads each model once, however many cells start from it."""

    def __init__(self, composer: Composer) -> None:
        self.composer = composer
        self._configs: dict[str, ModelConfig] = {}

    def fill_in(self, composed: DictConfig) -> None:
        """A resumed run has its shape already, and may outlive the model that it started from."""
        if not composed.get("init_from") or composed.get("resume"):
            return
        others = copy.deepcopy(composed)
        others.model = {}
        path = Path(self.composer.settings(others).init_from).expanduser()  # their errors come before torch's import
        if not path.exists():
            raise UserError(f"init_from: {path} does not exist.")
        from nmt.inference.stored import read_model
        from nmt.training.origin import settings_over

        with self.composer.explained():
            asked: Any = OmegaConf.to_container(composed.model, resolve=True)
        if (key := repr([path, [asked.get(name) for name in NAMED_AGAIN]])) not in self._configs:
            self._configs[key] = read_model(path, asked).config
        composed.model = settings_over(self._configs[key], asked, path)
        composed.init_from = str(path.absolute())


def require_outside_origin(folder: Path | None, config: RunConfig) -> None:
    origin = getattr(config, "init_from", None)
    if origin and folder and folder.resolve().is_relative_to(Path(origin).resolve()):
        raise UserError(f"Results cannot go to {folder}, because init_from={origin} is never written to.")
