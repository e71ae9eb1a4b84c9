"""What kind of file a user has named, by its name and its first bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from nmt.data.text import OPENERS, decode_blocks, read_bytes, split_lines
from nmt.errors import UserError

HEAD_BYTES = 1 << 16  # a licence may come before the tag that tells
BY_NAME = {
    "TSV": ".tsv .tab",
    "CSV": ".csv",
    "JSON Lines": ".jsonl .ndjson .json",
    "Parquet": ".parquet .pq",
    "TMX": ".tmx",
    "archive": ".tar .tgz .tbz2 .txz .zip .7z .rar",
    "workbook": ".xlsx .xlsm .xlsb .xls .ods .numbers",
    "document": ".docx .doc .odt .pdf .rtf",
}
BY_SIGNATURE = {
    "workbook": rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(xl/work|xl/_rels|opendocument\.spreadsheet)",
    "archive": rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]",
    "document": rb"%PDF-",
    "Parquet": rb"PAR1\x15",
}
BY_OPENING = {  # whatever the encoding
    "TMX": rb"(<[?!].*)?<tmx\b",
    "SGML": rb"(<[?!].*)?<(mteval|srcset|refset|tstset)\b",
    "WMT XML": rb"(<[?!].*)?<dataset\b",
    "markup": rb"<(\?xml|!doctype|html|xliff|doc \w+=|seg id=|url>http)",
    "JSON Lines": rb'(\[\s*)?\{\s*"[^"\n]*"\s*:',
}
UNREADABLE = {
    "archive": "is an archive, as tar and zip make: unpack it, and name the files in it.",
    "workbook": "is a workbook. Save its sheet as CSV UTF-8, and name that file.",
    "document": "is a formatted document. Save it as plain text, one sentence a line.",
    "markup": "is markup, but neither TMX nor a WMT or IWSLT test set. Extract its text, one sentence a line.",
}


@dataclass(frozen=True)
class Reading:
    """How the user wants files read."""

    encoding: str = "utf-8"
    encoding_key: str = "data.encoding"  # what an error tells to set
    columns: list[str] | None = None
    languages: tuple[str | None, str | None] = (None, None)
    verbatim: bool = False

    def blocks(self, pieces: Iterator[bytes], path: Path | None) -> Iterator[str]:
        return decode_blocks(pieces, path, self.encoding, self.encoding_key)

    def lines(self, path: Path) -> Iterator[str]:
        return split_lines(self.blocks(read_bytes(path), path))


def format_by_name(path: Path | None) -> str | None:
    if path is None:
        return None
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    return next((kind for kind, suffixes in BY_NAME.items() if suffix in suffixes.split()), None)


def identify(path: Path | None) -> tuple[str | None, Iterator[bytes]]:
    """The format that the content shows, if any, and the file's bytes. Refuses the formats that nothing here reads."""
    pieces, head = read_bytes(path), b""
    while len(head) < HEAD_BYTES and (piece := next(pieces, b"")):
        head += piece
    kind = format_by_content(head[:HEAD_BYTES])
    for found in (format_by_name(path), kind):
        if found in UNREADABLE:
            raise UserError(f"{path or 'Standard input'} {UNREADABLE[found]}")
    return kind, chain([head] if head else [], pieces)


def format_by_content(head: bytes) -> str | None:
    opening = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").lower()  # BOMs, and UTF-16's zeros
    for patterns, start in ((BY_SIGNATURE, head), (BY_OPENING, opening)):
        for kind, pattern in patterns.items():
            if re.match(pattern, start, re.DOTALL):
                return kind
    return None
