"""Prepared corpora in the user's cache, keyed by content and settings and shared between processes."""

import hashlib
import json
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nmt.data.corpus import Corpus
from nmt.data.progress import progress
from nmt.data.store import FILES, FORMAT, open_corpus
from nmt.errors import UserError
from nmt.files import atomic_write, cache_folder

CHECKSUMS = "SHA256SUMS"
REMEMBER_FROM_BYTES = 16_000_000  # smaller files are hashed every time
SETTLED_NS = 2_000_000_000  # the coarsest file clocks tick this seldom


def cached_corpus(name: str, files: dict[str, Path], settings: object, write: Callable[[Path], None]) -> Corpus:
    """The corpus that `write` makes in a folder from these files and settings, made only if it is not there yet."""
    try:
        key = _key(files, settings)
        folder = cache_folder() / "corpora" / key
        if _is_intact(folder):
            return open_corpus(folder, name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder.parent)
        lock = _lock(folder)
        try:
            held = lock.acquire(timeout=2)
        except Timeout:
            print(f"Waiting for another process to prepare {name}.", file=sys.stderr)
            held = lock.acquire()
        with held:
            if _is_intact(folder):
                return open_corpus(folder, name)
            if folder.exists():
                print(f"The cached copy of {name} in {folder} is damaged, so it is made again.", file=sys.stderr)
            partial = folder.with_suffix(".partial")
            for leftover in (folder, partial):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                write(partial)
                with atomic_write(partial / CHECKSUMS) as file:
                    file.write(_checksums(partial))
                if _key(files, settings) != key:
                    raise UserError(f"The files of {name} changed while they were being read. Run the command again.")
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            return open_corpus(folder, name)
    except OSError as error:
        raise UserError(
            f"Cannot prepare {name} in the cache {cache_folder()}: {error}. NMT_CACHE chooses another folder."
        ) from error


def content_digest(path: Path) -> str:
    """SHA-256 of a file. A large one is read again only after it was written to, replaced or touched."""
    started, status = time.time_ns(), path.stat()
    # Unlike mtime, ctime cannot be set back by `cp -p`, `rsync -t` or `touch`.
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    memo = cache_folder() / "digests" / hashlib.sha256(bytes(path.resolve())).hexdigest()
    with suppress(OSError, ValueError):
        if (remembered := memo.read_text()).startswith(stamp):
            return remembered.removeprefix(stamp)
    digest = hashlib.sha256()
    with path.open("rb") as file, progress(f"Hashing {path.name}", "bytes", status.st_size) as bar:
        while data := file.read(1 << 20):
            digest.update(data)
            bar.update(len(data))
    # A file written a moment ago could change again within the same tick of its clock.
    if status.st_size >= REMEMBER_FROM_BYTES and started - status.st_ctime_ns > SETTLED_NS:
        with atomic_write(memo) as memo_file:
            memo_file.write((stamp + digest.hexdigest()).encode())
    return digest.hexdigest()


def _checksums(folder: Path) -> bytes:
    """In the format of sha256sum."""
    return "".join(f"{content_digest(folder / name)}  {name}\n" for name in FILES).encode()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder)
    except OSError:
        return False


def _key(files: dict[str, Path], settings: object) -> str:
    digests = {role: content_digest(path) for role, path in files.items()}
    return hashlib.sha256(json.dumps([FORMAT, digests, settings]).encode()).hexdigest()[:32]


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _remove_abandoned(corpora: Path) -> None:
    """Free the disk that killed preparations took. A live one holds its lock."""
    for partial in corpora.glob("*.partial"):
        with suppress(OSError), _lock(partial).acquire(blocking=False):
            shutil.rmtree(partial)
