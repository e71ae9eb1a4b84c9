import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import numpy as np
import psutil
import pytest

from nmt.data import cache, pairs, store, workers
from nmt.data import prepare as preparation
from nmt.data.config import DataConfig
from nmt.data.formats import Reading
from nmt.data.prepare import prepare
from nmt.errors import UserError

TSV = Path(__file__).parents[1] / "corpus_cases" / "tsv_quotes" / "train.tsv"


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    return DataConfig(tsv=str(shutil.copy(TSV, tmp_path)))


@pytest.fixture
def writes(monkeypatch):
    """One entry for each corpus that is encoded."""
    calls = []
    monkeypatch.setattr(preparation, "write_corpus", lambda *args: calls.append(store.write_corpus(*args)))
    return calls


def entries(tmp_path):
    return [path for path in (tmp_path / "cache" / "corpora").iterdir() if path.is_dir()]


def test_concurrent_and_later_runs_share_one_preparation(config, writes, tmp_path):
    with ThreadPoolExecutor() as pool:
        corpora = list(pool.map(prepare, [config] * 4))
    moved = prepare(DataConfig(tsv=str(Path(config.tsv).rename(tmp_path / "moved.tsv"))))
    assert {corpus.fingerprint for corpus in corpora} == {moved.fingerprint}
    assert (len(writes), moved.name) == (1, "moved.tsv")
    assert isinstance(moved.source.ids.base, np.memmap)


def test_a_changed_vocabulary_file_is_noticed(config, tmp_path):
    config.source_vocab = str(tmp_path / "vocab.json")
    for index in (2, 3):
        Path(config.source_vocab).write_text(f'{{"The": {index}}}')
        assert prepare(config).source.ids[0] == index


def test_a_digest_is_remembered_until_the_file_changes(config, monkeypatch):
    path, hashed = Path(config.tsv), []
    monkeypatch.setattr(cache, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(cache, "progress", lambda *args, bar=cache.progress: hashed.append(args) or bar(*args))
    monkeypatch.setattr(cache, "SETTLED_NS", 10**18)
    assert cache.content_digest(path) == cache.content_digest(path) == sha256(TSV.read_bytes()).hexdigest()
    assert len(hashed) == 2  # too fresh to trust its times
    monkeypatch.setattr(cache, "SETTLED_NS", -1)
    assert cache.content_digest(path) == cache.content_digest(path) == sha256(TSV.read_bytes()).hexdigest()
    assert len(hashed) == 3

    before, changed = path.stat(), TSV.read_bytes().replace(b"baker", b"maker")
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(changed)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.content_digest(path) == sha256(changed).hexdigest()


DAMAGE = {
    "cut short": lambda data: data[:16],
    "zeroed": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "empty object": lambda data: b"{}",
    "missing": None,
}


@pytest.mark.parametrize("name", [*store.FILES, cache.CHECKSUMS])
def test_a_damaged_entry_is_made_again(config, writes, tmp_path, monkeypatch, capsys, name):
    monkeypatch.setattr(cache, "REMEMBER_FROM_BYTES", 0)  # as for a large corpus, whose digests are remembered
    monkeypatch.setattr(cache, "SETTLED_NS", -1)
    config.tokenizer = "whitespace"
    fingerprint = prepare(config).fingerprint
    path = entries(tmp_path)[0] / name
    sound = path.read_bytes()
    for number, damage in enumerate(DAMAGE.values(), 2):
        before = path.stat().st_ctime_ns
        while damage and path.stat().st_ctime_ns == before:
            path.write_bytes(damage(sound))
        if not damage:
            path.unlink()
        assert prepare(config).fingerprint == fingerprint
        assert (path.read_bytes(), len(writes)) == (sound, number)
        assert "is damaged" in capsys.readouterr().err


def test_a_large_entry_is_verified_only_once(config, monkeypatch):
    monkeypatch.setattr(cache, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(cache, "SETTLED_NS", -1)
    fingerprint = prepare(config).fingerprint
    prepare(config)
    monkeypatch.delattr(cache, "progress")  # which hashing calls
    assert prepare(config).fingerprint == fingerprint


def test_a_file_that_changes_while_it_is_read_is_not_cached(config, tmp_path, monkeypatch):
    def write_then_edit(*args):
        store.write_corpus(*args)
        Path(config.tsv).write_text("a\tA\n")

    monkeypatch.setattr(preparation, "write_corpus", write_then_edit)
    with pytest.raises(UserError, match="changed while"):
        prepare(config)
    assert not entries(tmp_path)


def test_a_full_disk_leaves_nothing(config, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left.*NMT_CACHE"):
        prepare(config)
    assert not entries(tmp_path)


@pytest.mark.parametrize("tokenizer", ["sentencepiece", "whitespace"])
def test_workers_give_what_one_process_gives(config, tmp_path, monkeypatch, tokenizer):
    config.tokenizer = tokenizer
    alone = prepare(config)
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(workers, "PARALLEL_FROM_CHARACTERS", 0)
    monkeypatch.setattr(workers, "_usable_cores", lambda: 2)
    monkeypatch.setattr(pairs, "CHUNK_CHARACTERS", 300)
    together = prepare(config)
    assert together.fingerprint == alone.fingerprint
    assert np.array_equal(together.target.offsets, alone.target.offsets)


def test_a_dead_worker_is_an_error_and_not_a_wait(monkeypatch):
    monkeypatch.setattr(workers, "PARALLEL_FROM_CHARACTERS", 0)
    monkeypatch.setattr(workers, "_usable_cores", lambda: 2)
    with pytest.raises(RuntimeError, match="worker process died"):
        list(workers.map_chunks(os._exit, pairs.ParallelText([pairs.TableFile(TSV, "TSV")], Reading()), "Encoding"))


STALLS_WHILE_ENCODING = """
import multiprocessing, sys
multiprocessing.set_start_method("spawn")  # as in a run, where leaked semaphores are reported
from nmt.data import prepare, store, workers
workers.PARALLEL_FROM_CHARACTERS, workers._usable_cores = 0, lambda: 2
store._SideWriter.add = lambda *_: (print("encoding", flush=True), sys.stdin.read())
prepare.prepare(prepare.DataConfig(tsv=sys.argv[1]))
"""


def test_a_killed_preparation_leaves_no_worker_and_no_harm(config, tmp_path):
    command = [sys.executable, "-c", STALLS_WHILE_ENCODING, config.tsv]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"encoding\n"
        assert psutil.Process(process.pid).children()
        process.kill()
        assert process.communicate(timeout=60) == (b"", b"")  # the pipes close when the last worker has gone
    assert [path.suffix for path in entries(tmp_path)] == [".partial"]
    config.max_length = 40
    assert len(prepare(config)) == 40
    assert [path.suffix for path in entries(tmp_path)] == [""]


def test_another_process_learns_the_same_tokenizers(config, tmp_path):
    code = "import sys; from nmt.data.prepare import *; print(prepare(DataConfig(tsv=sys.argv[1])).fingerprint)"
    environment = os.environ | {"NMT_CACHE": str(tmp_path / "other")}
    printed = subprocess.check_output([sys.executable, "-c", code, config.tsv], env=environment, text=True)
    assert printed.strip() == prepare(config).fingerprint
