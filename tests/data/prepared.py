"""Making small corpora, and reading them back."""

from pathlib import Path

import numpy as np

from nmt.data.config import DataConfig
from nmt.data.prepare import prepare

CASES = Path(__file__).parents[1] / "corpus_cases"


def sentences(side):
    return [ids.tolist() for ids in np.split(side.ids, side.offsets[1:-1])]


def pairs_of(corpus):
    source, target = (side.tokenizer.decode(sentences(side)) for side in (corpus.source, corpus.target))
    return [list(pair) for pair in zip(source, target, strict=True)]


def saved(folder, **texts):
    """Settings that name one file for each text."""
    return {key: written(folder / key, text) for key, text in texts.items()}


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def words(folder, max_length=50, **texts):
    return split_corpus(max_length=max_length, **saved(folder, **texts))


def split_corpus(**settings):
    return prepare(DataConfig(tokenizer="whitespace", **settings))
