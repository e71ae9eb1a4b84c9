"""Multi30k task 1 (Elliott et al. 2016, 2017), from a folder or from its public home."""

import hashlib
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from nmt.data.cache import content_digest
from nmt.errors import UserError
from nmt.files import atomic_write, cache_folder

URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
STEMS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
MAX_BYTES = 2_000_000  # the largest file has 637,044
SHA256 = {
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
}


def multi30k_file(split: str, language: str, root: Path | None) -> Path:
    name = f"{STEMS[split]}.{language}.gz"
    return _find(root, name) if root else _download(name)


def is_published(path: Path) -> bool:
    """Whether these are the very bytes of the file of this name at Multi30k's home."""
    return path.is_file() and content_digest(path) == SHA256.get(path.name)


def _find(root: Path, name: str) -> Path:
    for folder in (root, root / "data" / "task1" / "raw"):  # the second in a clone of the repository
        for path in (folder / name, (folder / name).with_suffix("")):
            if path.is_file():
                return path
    raise UserError(f"data.root: {root} holds no {name}. It needs the files of Multi30k's data/task1/raw.")


def _download(name: str) -> Path:
    path, url = cache_folder() / "multi30k" / name, f"{URL}/{name}"
    advice = "Try again, or fetch data/task1/raw of github.com/multi30k/dataset and give that folder as data.root."
    try:
        if not is_published(path):
            print(f"Downloading {url}", file=sys.stderr)
            with urlopen(url, timeout=20) as response:
                data = response.read(MAX_BYTES)
            if hashlib.sha256(data).hexdigest() != SHA256[name]:
                raise UserError(f"The download of {url} has the wrong checksum. {advice}")
            with atomic_write(path) as file:
                file.write(data)
    except (OSError, HTTPException) as error:
        raise UserError(f"Cannot download {url} to {path.parent}: {error}. {advice}") from error
    return path
