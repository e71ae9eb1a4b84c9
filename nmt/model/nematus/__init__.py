"""The Nematus attentional GRU model (Sennrich et al. 2017)."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt.model.nematus.model import Nematus

__all__ = ["Nematus"]


def __getattr__(name: str) -> Any:
    """The model needs torch, which reading its settings must not wait for."""
    if name == "Nematus":
        from nmt.model.nematus.model import Nematus

        return Nematus
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
