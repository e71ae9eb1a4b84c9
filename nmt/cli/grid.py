"""What a sweep's line lists, and the cells that Hydra's basic sweeper will make of it."""

import itertools
import math

from hydra.core.override_parser.types import Override, RangeSweep
from omegaconf import DictConfig

from nmt.cli.composer import Composer
from nmt.errors import UserError

MOST_CELLS = 10_000


def search_space(composer: Composer, composed: DictConfig, overrides: list[Override]) -> list[Override]:
    """A preset's `hydra.sweeper.params`, then the command line, which replaces its values for the same key."""
    params = composed.hydra.sweeper.get("params") or {}
    preset = composer.parse([f"{key}={values}" for key, values in params.items()], sweep=True)
    return list({each.get_key_element(): each for each in preset + overrides if not each.is_hydra_override()}.values())


def cells_of(space: list[Override]) -> list[list[str]]:
    if math.prod(map(_size, space)) > MOST_CELLS:
        raise UserError(
            f"This sweep has more than {MOST_CELLS:,} cells. List fewer values, or search with hydra/sweeper=optuna."
        )
    return [list(cell) for cell in itertools.product(*map(_choices, space))]


def _size(override: Override) -> int:
    """Counted only as far as it matters, since a range can be of any length."""
    if not override.is_sweep_override():
        return 1
    if not override.is_discrete_sweep():
        raise UserError(f"A plain sweep does not support {override.input_line}. Add hydra/sweeper=optuna.")
    value = override.value()
    values = value.range() if isinstance(value, RangeSweep) else override.sweep_iterator()
    if not (size := sum(1 for _ in itertools.islice(values, MOST_CELLS + 1))):
        raise UserError("This sweep has no cells: one of its lists of values is empty.")
    return size


def _choices(override: Override) -> list[str]:
    values = override.sweep_string_iterator() if override.is_sweep_override() else [override.get_value_element_as_str()]
    return [f"{override.get_key_element()}={value}" for value in values]
