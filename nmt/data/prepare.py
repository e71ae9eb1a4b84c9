"""From the `data.*` settings to a corpus that is ready to train on."""

import codecs
from dataclasses import replace
from pathlib import Path

from nmt.data.cache import cached_corpus
from nmt.data.config import SIDES, SPLITS, DataConfig
from nmt.data.corpus import Corpus, HeldOut, Tokenizers
from nmt.data.formats import Reading
from nmt.data.held_out import count_seen, read_held_out
from nmt.data.multi30k import is_published, multi30k_file
from nmt.data.pairs import ParallelText, Part, TableFile, TextFiles, one_file, with_languages_of
from nmt.data.paths import match_up
from nmt.data.store import write_corpus
from nmt.data.synthetic import synthetic_corpus
from nmt.data.tokenizers import state_digest
from nmt.data.vocabulary import make_tokenizers, named_tokenizers, require_agreement
from nmt.files import bundled

HELD_OUT_LABELS = {"valid": "Validation", "test": "Test"}
NAMED_FILES = 4  # in a corpus's name


def prepare(config: DataConfig, joint: bool = False, tokenizers: Tokenizers | None = None) -> Corpus:
    """With `joint`, both languages get the same tokenizer. `tokenizers` are a model's own, and are used as they are."""
    config.validate()
    if tokenizers:
        require_agreement(config, tokenizers)
    if config.is_synthetic:
        return synthetic_corpus(config.vocab_size, config.max_length, tokenizers)
    reading = Reading(config.encoding, columns=config.columns, languages=config.languages, verbatim=config.verbatim)
    splits = {split: _locate(config, split, reading) for split in SPLITS}
    reading = with_languages_of(splits["train"][0], reading)
    readings = {split: reading if config.names_files(split) else Reading() for split in SPLITS}

    notes = _origin_notes(config, splits)
    held_out: dict[str, HeldOut] = {}
    for split, label in HELD_OUT_LABELS.items():  # before the slow part
        if splits[split]:
            pairs, split_notes = read_held_out(splits[split], readings[split])
            held_out[split] = replace(pairs, language=reading.languages[1], bleu_tokenizer=config.bleu_tokenizer)
            notes += [f"{label} set: {note}" for note in split_notes]
    corpus = _training_corpus(config, splits["train"], readings["train"], joint, tokenizers)
    notes += corpus.notes + _overlap_notes(held_out, corpus)
    if not tokenizers:
        notes += _vocabulary_notes(config, corpus, joint)
    return replace(corpus, notes=notes, valid=held_out.get("valid"), test=held_out.get("test"))


def _locate(config: DataConfig, split: str, reading: Reading) -> list[Part]:
    prefix = SPLITS[split]
    if sources := config.paths(f"{prefix}source"):
        keys = f"data.{prefix}source and data.{prefix}target"
        matched = match_up(sources, config.paths(f"{prefix}target"), keys, references=split != "train")
        return [TextFiles(source, targets) for source, targets in matched]
    if config.names_files(split) or config.corpus == "files":
        return [one_file(path, key == "tsv", reading) for key in ("file", "tsv") for path in config.paths(prefix + key)]
    source, target = (_built_in_file(config, split, str(language)) for language in config.languages)
    return [TextFiles(source, [target])]


def _built_in_file(config: DataConfig, split: str, language: str) -> Path:
    if config.corpus == "sample":
        return bundled("data") / "sample" / f"{split}.{language}"
    return multi30k_file(split, language, config.path("root"))


def _training_corpus(
    config: DataConfig, parts: list[Part], reading: Reading, joint: bool, tokenizers: Tokenizers | None
) -> Corpus:
    def write(folder: Path) -> None:
        named = dict(zip(SIDES, tokenizers, strict=True)) if tokenizers else named_tokenizers(config, joint)
        text = ParallelText(parts, reading)
        write_corpus(folder, text, make_tokenizers(config, text, named, joint), config.max_length)

    for part in parts:  # refuse what is plainly no corpus before hashing all of it
        if isinstance(part, TextFiles):
            for blocks in part.blocks(reading):
                next(blocks, None)
    files = [path for part in parts for path in part.paths]
    inputs = {f"text {i}": path for i, path in enumerate(files)}
    inputs |= {key: file for key in config.tokenizer_keys if (file := config.path(key))}
    forms = [[part.kind, reading.columns, reading.languages] if isinstance(part, TableFile) else None for part in parts]
    vocabularies = [*map(state_digest, tokenizers)] if tokenizers else [config.tokenizer_kind, config.vocab_size, joint]
    settings = [forms, codecs.lookup(reading.encoding).name, reading.verbatim, vocabularies, config.max_length]
    return cached_corpus(_name(config, files), inputs, settings, write)


def _name(config: DataConfig, files: list[Path]) -> str:
    if config.corpus != "files":
        return "{} {}-{}".format(config.name, *config.languages)
    names = [path.name for path in files]
    return ", ".join(names if len(names) <= NAMED_FILES else [*names[:2], f"{len(names) - 2} more"])


def _origin_notes(config: DataConfig, splits: dict[str, list[Part]]) -> list[str]:
    if config.corpus == "files" and config.name != "synthetic":
        return [f"The files you named replace data={config.name}, its validation and test sets included."]
    if config.corpus == "sample":
        return ["The sample corpus is generated by a small grammar, so its BLEU says nothing about real text."]
    if config.corpus == "multi30k":
        files = [path for split in SPLITS if not config.names_files(split) for path in splits[split][0].paths]
        if other := [path.name for path in files if not is_published(path)]:
            return [f"These files lack Multi30k's published checksums (unpacked or changed): {', '.join(other)}."]
    return []


def _overlap_notes(held_out: dict[str, HeldOut], corpus: Corpus) -> list[str]:
    return [
        f"{seen:,} of the {len(pairs.sources):,} {HELD_OUT_LABELS[split].lower()} pairs are also in the training "
        "text, which flatters their BLEU."
        for split, pairs in held_out.items()
        if (seen := count_seen(pairs, corpus.pair_hashes))
    ]


def _vocabulary_notes(config: DataConfig, corpus: Corpus, joint: bool) -> list[str]:
    notes = []
    vocabularies = {"shared": corpus.source} if joint else {"source": corpus.source, "target": corpus.target}
    for name, side in vocabularies.items():
        if (size := side.tokenizer.vocab_size) != config.vocab_size:
            keys = [key for key in config.tokenizer_keys if joint or key.startswith(name)]
            file = next(filter(None, map(config.path, keys)), None)
            cause = f"{file.name} holds" if file else "the text yields"
            notes.append(
                f"The {name} vocabulary has {size:,} entries, which is what {cause}, "
                f"not data.vocab_size={config.vocab_size}. Speed depends on this size."
            )
    return notes
