"""Text to ids and back. In every tokenizer id 0 is eos and id 1 is unknown, and no text encodes to id 0."""

import hashlib
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import sentencepiece

from nmt.data.corpus import EOS, UNKNOWN, NormalForm, Tokenizer, before_eos
from nmt.data.marian_tokenizer import MarianTokenizer
from nmt.data.text import one_line
from nmt.data.workers import tokenizer_threads
from nmt.errors import UserError

RESERVED = ("eos", "UNK")
BYTE_FALLBACK_FROM = 1000  # the 256 byte pieces would crowd a smaller vocabulary
SPACE_MARK = "\u2581"  # sentencepiece writes spaces so, and would turn the text's own into spaces
NONCHARACTER = "\ufdd0"  # set aside by Unicode for internal use
NEMATUS_MARKERS = ("<EOS>", "<GO>", "<UNK>")  # ids 0 to 2 in the vocabularies of later Nematus releases
MAX_TRAINED_BYTES = 4192  # sentencepiece learns nothing from a longer sentence
STRAY_PIECE_SHARE = 0.001


class TooFewIds(Exception):
    def __init__(self, needed: int) -> None:
        self.needed = needed


class WhitespaceTokenizer:
    """For text that is already split into words or subwords."""

    banned_ids: tuple[int, ...] = ()

    def __init__(self, words: list[str]) -> None:
        self.words = words  # by id; "" where an id has no word
        self.normal_form = _normal_form_of(words)

    @classmethod
    def from_counts(cls, counts: Counter[str], vocab_size: int) -> Self:
        by_frequency = sorted(counts, key=lambda word: (-counts[word], word))
        return cls([*RESERVED, *by_frequency][:vocab_size])

    @classmethod
    def from_nematus_json(cls, path: Path | str, vocab_size: int, verbatim: bool = False) -> Self:
        """Words with ids from `vocab_size` up become unknown. A shorter file gives a smaller vocabulary."""
        try:
            ids = json.loads(Path(path).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise UserError(f"Cannot read {path} as a Nematus JSON vocabulary: {error}.") from error
        if not (isinstance(ids, dict) and ids and all(type(i) is int and i >= 0 for i in ids.values())):
            raise UserError(f'{path} is not a Nematus vocabulary, which looks like {{"eos": 0, "UNK": 1, "the": 2}}.')
        words = {i: word for word, i in ids.items() if i > UNKNOWN}  # the reserved ids may have any names, and several
        if shared := [i for word, i in ids.items() if words.get(i, word) != word]:
            raise UserError(f"{path} gives id {shared[0]} to more than one word.")
        if [ids.get(marker) for marker in NEMATUS_MARKERS] == [0, 1, 2] and not verbatim:
            del words[2]  # unknown is id 1 here, and <UNK> in a text is that too
        size = min(vocab_size, max(ids.values()) + 1)
        return cls([*RESERVED, *(words.get(i, "") for i in range(len(RESERVED), size))])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words) if i > UNKNOWN}

    @property
    def vocab_size(self) -> int:
        return len(self.words)

    def encode(self, lines: list[str]) -> list[list[int]]:
        return [[*map(self._ids.get, line.split(), repeat(UNKNOWN)), EOS] for line in _normalized(lines, self)]

    def decode(self, sentences: list[list[int]]) -> list[str]:
        return [one_line(" ".join(self.pieces(before_eos(ids)))) for ids in sentences]

    def pieces(self, ids: list[int]) -> list[str]:
        # A Nematus model may have more rows than its vocabulary has words.
        return [self.words[i] if i < len(self.words) and self.words[i] else RESERVED[UNKNOWN] for i in ids]

    def state(self) -> dict[str, str | bytes | list[str]]:
        return {"kind": "whitespace", "words": self.words}


class SentencePieceTokenizer:
    """Any sentencepiece model, renumbered so that eos and unknown come first."""

    banned_ids: tuple[int, ...] = ()

    def __init__(self, model: bytes, space_mark_as: str = SPACE_MARK) -> None:
        self.model, self.space_mark_as = model, space_mark_as
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        reserved = [self._processor.eos_id(), self._processor.unk_id()]  # eos is -1 in a model that has none
        self._model_ids = reserved + [i for i in range(self._processor.vocab_size()) if i not in reserved]
        self._our_ids = {model_id: i for i, model_id in enumerate(self._model_ids)} | {reserved[0]: UNKNOWN}
        self._is_renumbered = reserved != [EOS, UNKNOWN]
        self.normal_form = _normal_form_of(self._processor.id_to_piece(list(range(self._processor.vocab_size()))))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes())
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(f"Cannot read {path} as a sentencepiece model (the .model file of spm_train).") from error

    @classmethod
    def train(cls, sentences: list[str], vocab_size: int) -> Self:
        """BPE that leaves text as it is. Too little text gives a smaller vocabulary. Raises TooFewIds."""
        if 2 * sum(len(sentence.encode()) > MAX_TRAINED_BYTES for sentence in sentences) > len(sentences):
            part = MAX_TRAINED_BYTES // 4  # characters
            sentences = [text[start : start + part] for text in sentences for start in range(0, len(text), part)]
        model = io.BytesIO()
        byte_fallback = vocab_size >= BYTE_FALLBACK_FROM
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(sentence.replace(SPACE_MARK, NONCHARACTER) for sentence in sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                byte_fallback=byte_fallback,
                character_coverage=0.9999 if byte_fallback else 1.0,
                eos_id=EOS,
                unk_id=UNKNOWN,
                bos_id=-1,
                eos_piece="<end of sentence>",  # the trainer skips text that spells these, and no text has their spaces
                unk_piece="<unknown piece>",
                num_threads=1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                raise TooFewIds(int(needed[1])) from error
            raise UserError(f"sentencepiece could not learn a vocabulary from this text: {error}") from error
        return cls(model.getvalue(), NONCHARACTER)

    @property
    def vocab_size(self) -> int:
        return len(self._model_ids)

    def encode(self, lines: list[str]) -> list[list[int]]:
        lines = [line.replace(SPACE_MARK, self.space_mark_as) for line in _normalized(lines, self)]
        encoded = self._processor.encode(lines, num_threads=tokenizer_threads(len(lines)))
        if not self._is_renumbered:
            return [[*ids, EOS] for ids in encoded]
        return [[*map(self._our_ids.__getitem__, ids), EOS] for ids in encoded]

    def decode(self, sentences: list[list[int]]) -> list[str]:
        sentences = list(map(before_eos, sentences))
        if self._is_renumbered:
            sentences = [[self._model_ids[i] for i in ids] for ids in sentences]
        lines = self._processor.decode(sentences, num_threads=tokenizer_threads(len(sentences))) or []
        # A model can spell a line break in bytes, which would misalign its output file.
        return [one_line(line).replace(self.space_mark_as, SPACE_MARK) for line in lines]

    def pieces(self, ids: list[int]) -> list[str]:
        return ["</s>" if i == EOS else self._processor.id_to_piece(self._model_ids[i]) for i in ids]

    def state(self) -> dict[str, str | bytes | list[str]]:
        return {"kind": "sentencepiece", "model": self.model, "space_mark_as": self.space_mark_as}


def from_state(state: Mapping[str, Any]) -> Tokenizer:
    match state:
        case {"kind": "whitespace", "words": list(words)}:
            return WhitespaceTokenizer(words)
        case {"kind": "sentencepiece", "model": bytes(model)}:
            return SentencePieceTokenizer(model, state.get("space_mark_as", SPACE_MARK))
        case {"kind": "marian", "model": bytes(model), "pieces": list(pieces)}:
            return MarianTokenizer(model, pieces)
    raise UserError(f"The stored tokenizer (kind {state.get('kind')}) is damaged or from a newer version.")


def state_digest(tokenizer: Tokenizer) -> str:
    return hashlib.sha256(ascii(tokenizer.state()).encode()).hexdigest()


def _normal_form_of(pieces: list[str]) -> NormalForm | None:
    """How a vocabulary spells its accents. One that mixes both ways would lose words by either, so it gets neither."""
    forms: tuple[NormalForm, ...] = ("NFC", "NFD")
    accented = [piece for piece in pieces if not piece.isascii()]
    lost = {form: sum(not unicodedata.is_normalized(form, piece) for piece in accented) for form in forms}
    best = min(forms, key=lost.__getitem__)
    return best if lost[best] <= STRAY_PIECE_SHARE * len(pieces) else None


def _normalized(lines: list[str], tokenizer: Tokenizer) -> list[str]:
    form = tokenizer.normal_form
    return [unicodedata.normalize(form, line) for line in lines] if form else lines
