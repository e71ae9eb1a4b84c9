"""A training-throughput benchmark for neural machine translation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt.cli.api import load_results, run, run_sweep
    from nmt.inference.translator import Translator

__all__ = ["Translator", "load_results", "run", "run_sweep"]


def __getattr__(name: str) -> Any:
    """Each waits until it is asked for, since Translator needs torch, which takes seconds to import."""
    if name == "__version__":
        return import_module("importlib.metadata").version("nmt-throughput")
    if name in __all__:
        return getattr(import_module("nmt.inference.translator" if name == "Translator" else "nmt.cli.api"), name)
    raise AttributeError(f"module 'nmt' has no attribute {name!r}")
