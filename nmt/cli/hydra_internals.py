"""All that we use of Hydra beyond its public interfaces. Check this file when its version changes."""

from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra

__all__ = ["Callbacks", "start_hydra"]


def start_hydra(name: str, own_folder: Path, users_folder: Path | None) -> Hydra:
    """`hydra.initialize_config_dir` takes one folder, and `--config-dir` exists only in Hydra's own command line."""
    search_path = create_config_search_path(str(own_folder))
    if users_folder:
        search_path.prepend("command-line", f"file://{users_folder}", SearchPathQuery("schema"))
    GlobalHydra.instance().clear()
    return Hydra.create_main_hydra2(name, search_path)
