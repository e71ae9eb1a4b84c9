"""The tokenizer of a Marian (OPUS-MT) model, as Hugging Face transformers defines it."""

import re
from itertools import repeat

import sentencepiece

from nmt.data.corpus import EOS, UNKNOWN, NormalForm, before_eos
from nmt.data.text import one_line
from nmt.data.workers import tokenizer_threads

LANGUAGE_TOKEN = re.compile(">>.*?<<")  # such as >>deu<<, which tells a multilingual model what to translate into


class MarianTokenizer:
    """sentencepiece cuts the text, but the ids come from a list that both languages share."""

    normal_form: NormalForm | None = None  # the sentencepiece model has its own normalisation

    def __init__(self, model: bytes, pieces: list[str]) -> None:
        """`model` is source.spm or target.spm. `pieces` is vocab.json by id: eos, unknown, the words, then pad."""
        self.model, self.vocabulary = model, pieces
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        pad = len(pieces) - 1
        self.banned_ids: tuple[int, ...] = (pad,)
        self._word_ids = range(UNKNOWN + 1, pad)
        self._ids = {pieces[i]: i for i in self._word_ids}

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    def encode(self, lines: list[str]) -> list[list[int]]:
        # A line is cut where it spells the unknown piece, and each part may open with a language token.
        parts = [[_split_language(part) for part in line.split(self.vocabulary[UNKNOWN])] for line in lines]
        texts = [text for line in parts for _, text in line]
        cut = iter(self._processor.encode(texts, out_type=str, num_threads=tokenizer_threads(len(texts))))
        sentences = []
        for line in parts:
            ids: list[int] = []
            for language, _ in line:
                ids += [*map(self._ids.get, language + next(cut), repeat(UNKNOWN)), UNKNOWN]
            sentences.append([*ids[:-1], EOS])
        return sentences

    def decode(self, sentences: list[list[int]]) -> list[str]:
        """Unknown and pad are left out, as with `skip_special_tokens`."""
        words = (self.pieces([i for i in before_eos(ids) if i in self._word_ids]) for ids in sentences)
        # A piece that only the other language's model knows comes back with its space mark.
        return [one_line(self._processor.decode_pieces(pieces)).replace("\u2581", " ").strip() for pieces in words]

    def pieces(self, ids: list[int]) -> list[str]:
        return [self.vocabulary[i] for i in ids]

    def state(self) -> dict[str, str | bytes | list[str]]:
        return {"kind": "marian", "model": self.model, "pieces": self.vocabulary}


def _split_language(text: str) -> tuple[list[str], str]:
    token = LANGUAGE_TOKEN.match(text)
    return ([token[0]], text[token.end() :]) if token else ([], text)
