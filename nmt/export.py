"""Write a Transformer as a Hugging Face Marian folder, which transformers loads and CTranslate2 converts.

python -m nmt.export checkpoint=RUN output=FOLDER
"""

import hashlib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from omegaconf import MISSING

from nmt.cli import command
from nmt.errors import UserError
from nmt.files import atomic_write

MANIFEST = "nmt_export.json"  # digests of where the model came from, and of each file as it was written


@dataclass
class ExportConfig:
    checkpoint: str = MISSING  # a run's folder or a .pt file
    output: str = MISSING  # a new folder, or this checkpoint's earlier export

    def validate(self) -> None:
        if not self.checkpoint or not Path(self.checkpoint).expanduser().exists():
            raise UserError(f"The checkpoint {self.checkpoint} does not exist.")
        if not self.output:
            raise UserError("output must name a folder.")


def export(config: ExportConfig) -> None:
    source, folder = Path(config.checkpoint).expanduser(), Path(config.output).expanduser()
    origin = _digest(bytes(source.resolve()))
    _require_free(folder, origin)

    from nmt.inference.stored import read_model

    model = read_model(source, building=False)
    files = model.config.export(model)
    manifest = {"origin": origin, "files": {name: _digest(content) for name, content in files.items()}}
    for name, content in (files | {MANIFEST: json.dumps(manifest, indent=1).encode()}).items():
        with atomic_write(folder / name) as file:
            file.write(content)
    print(f"Wrote {model.config.describe()}, to {folder}.", file=sys.stderr)


def _require_free(folder: Path, origin: str) -> None:
    """Only an export of the same checkpoint is replaced, and only if nothing in it has been changed or added."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        found = {path.name: _digest(path.read_bytes()) for path in folder.iterdir() if path.name != MANIFEST}
        if manifest["origin"] == origin and found.items() <= dict(manifest["files"]).items():
            return
    raise UserError(f"output={folder} already holds something else than this checkpoint's export. Name a new folder.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


if __name__ == "__main__":
    command("export", ExportConfig, export)
