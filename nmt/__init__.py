"""A training-throughput benchmark for neural machine translation."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt.inference.translator import Translator

__all__ = ["Translator"]


def __getattr__(name: str) -> Any:
    """Translator needs torch, which takes seconds to import, so it waits until it is asked for."""
    if name == "Translator":
        from nmt.inference.translator import Translator

        return Translator
    raise AttributeError(f"module 'nmt' has no attribute {name!r}")
