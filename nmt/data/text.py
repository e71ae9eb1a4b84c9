"""Lines of text from a file as people save it. Only LF ends a line."""

import bz2
import codecs
import gzip
import lzma
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from backports import zstd

from nmt.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
MAX_STRAY_CRS = 4  # more before the first LF, or any in a file with no LF, are line ends
BLOCK_BYTES = 1 << 16
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
BOM = "\ufeff"
LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")  # all that some program takes for a line's end
BLANK_GLYPHS = "\u115f\u1160\u2800\u3164\uffa0"  # letters and symbols by category, yet drawn as nothing


def read_lines(path: Path | None, encoding: str = "utf-8", encoding_key: str = "encoding") -> Iterator[str]:
    """Every line of a file (None is stdin), empty ones too, tidied. `encoding_key` is what an error tells to set."""
    return map(tidy, split_lines(decode_blocks(read_bytes(path), path, encoding, encoding_key)))


def split_lines(blocks: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(block.split("\n") for block in blocks)


def tidy(line: str) -> str:
    """The sentence on a line: no BOM, surrounding space or inner line break, and empty if nothing is visible."""
    if not line.isprintable():
        line = one_line(line.lstrip(BOM))  # joining files leaves BOMs on later lines too
    line = line.strip()
    return line if "!" <= line[:1] <= "~" or any(map(_is_visible, line)) else ""


def one_line(text: str) -> str:
    return LINE_BREAKS.sub(" ", text)


def _is_visible(character: str) -> bool:
    return unicodedata.category(character) not in ("Cc", "Cf", "Mn", "Zs") and character not in BLANK_GLYPHS


def composed(text: str) -> str:
    """Accents joined to their letters (NFC), however they were typed."""
    return unicodedata.normalize("NFC", text)


def require_encoding(encoding: str, key: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"{key} must be a text encoding such as utf-8, utf-16 or cp1252, not {encoding}.") from None


def decode_blocks(pieces: Iterable[bytes], path: Path | None, encoding: str, encoding_key: str) -> Iterator[str]:
    """Runs of whole lines, joined by LF and otherwise untouched, in bounded memory."""
    require_encoding(encoding, encoding_key)
    name = path or "standard input"
    advice = (
        f"Set {encoding_key} to the encoding it was saved in, such as cp1252 or utf-16. "
        "If it is compressed, its name must end in .gz, .bz2, .xz or .zst."
    )
    decoder = codecs.getincrementaldecoder(encoding)()
    line_number, unfinished = 1, ""
    try:
        for data in chain(pieces, [b""]):
            text = unfinished + decoder.decode(data, final=not data)
            first_line = text.partition("\n")[0]  # a block is shorter than the limit, so only this one can exceed it
            if line_number == 1 and "\0" in first_line:
                raise UserError(f"{name}, line 1, holds NUL bytes, so it is not {encoding.upper()} text. {advice}")
            if line_number == 1 and first_line.strip().count("\r") > (MAX_STRAY_CRS if data else 0):
                raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
            if len(first_line) > MAX_LINE_CHARACTERS:
                raise UserError(
                    f"{name}, line {line_number}, is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "Each line must hold one sentence."
                )
            block, line_end, unfinished = text.rpartition("\n")
            if line_end:
                line_number += block.count("\n") + 1
                yield block
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object[: error.start].count(b"\n")
        raise UserError(f"{name}, line {line_number}, is not valid {encoding.upper()}. {advice}") from error
    if unfinished.lstrip(BOM):
        yield unfinished


def read_bytes(path: Path | None) -> Iterator[bytes]:
    """The decompressed bytes as they arrive."""
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rb") if path else nullcontext(sys.stdin.buffer) as file:
            while data := file.read1(BLOCK_BYTES):  # type: ignore[union-attr]
                yield data
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path or 'standard input'}: {reason}.") from error
