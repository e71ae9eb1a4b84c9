"""TMX, and the test sets of WMT and IWSLT. No entity that a file declares is ever expanded or fetched."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from nmt.data.languages import base_language
from nmt.data.text import MAX_LINE_CHARACTERS, read_bytes
from nmt.errors import UserError

MAX_ELEMENT_BYTES = 16_000_000  # a translation unit or a document is held in memory whole
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
FORMATTING_CODES = ("bpt", "ept", "it", "ph", "ut")  # in TMX, these hold the original file's markup
SGML_TAG = re.compile(r"<(/?(?:seg|doc|srcset|refset|tstset))\b([^<>]*)>|<!(ENTITY)", re.IGNORECASE)
SGML_CHARACTER = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")

Segment = tuple[int, str]  # a sentence's position in the set, which its several references share, and its text


def tmx_units(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each translation unit's line, and its text by language."""
    from lxml import etree

    for unit in _elements(read_bytes(path), path, "tu"):
        texts: dict[str, str] = {}
        for variant in unit.iterchildren("{*}tuv"):
            language, segment = variant.get(XML_LANG) or variant.get("lang"), next(variant.iter("{*}seg"), None)
            if not language or segment is None:
                raise UserError(f"{path}, line {variant.sourceline}: a <tuv> needs an xml:lang and a <seg>.")
            if len(segment):
                etree.strip_elements(segment, *(f"{{*}}{code}" for code in FORMATTING_CODES), with_tail=False)
            texts.setdefault(language.lower(), _text(segment, path))
        yield unit.sourceline, texts


def tmx_source_language(path: Path) -> str | None:
    first = next(_elements(read_bytes(path), path, "header", "tu"), None)
    return None if first is None else first.get("srclang")


def wmt_xml_segments(
    pieces: Iterable[bytes], path: Path | None, side: str, language: str | None = None
) -> Iterator[Segment]:
    """The format of WMT since 2021, which holds both sides. A sentence that has no reference gets an empty one."""
    position = 0
    for document in _elements(pieces, path, "doc"):
        if language:
            _require_language(document, path, side, language)
        references: dict[str, list[str]] = {}
        for segment in document.iterfind("ref//seg"):
            references.setdefault(segment.get("id"), []).append(_text(segment, path))
        if len({reference.get("lang") for reference in document.iterfind("ref")}) > 1:
            raise UserError(f"{path}, line {document.sourceline}, has references in several languages. Keep one.")
        for segment in document.iterfind("src//seg"):
            for text in [_text(segment, path)] if side == "source" else references.get(segment.get("id"), [""]):
                yield position, text
            position += 1


def _require_language(document: Any, path: Path | None, side: str, language: str) -> None:
    for text in document.iterfind("src" if side == "source" else "ref"):
        if (found := text.get("lang")) and base_language(found) not in (None, base_language(language)):
            raise UserError(
                f"{path or 'Standard input'}, line {text.sourceline}: its {side} language is {found}, not {language}. "
                "WMT has a test set for each direction."
            )


def sgml_segments(lines: Iterable[str], path: Path | None) -> Iterator[Segment]:
    """These files are seldom valid XML or SGML: a bare & or < in a sentence is text, as it is for sacreBLEU."""
    seen: dict[str, tuple[int, object]] = {}  # each document's first position, and who wrote that version of it
    position = end = sets = opened_on = 0
    text = ""
    for number, line in enumerate(lines, 1):
        start = 0
        for tag in SGML_TAG.finditer(line):
            name = (tag[1] or tag[3]).lower()
            if name == "entity":
                raise _entity_error(path, number)
            if bool(opened_on) != (name == "/seg"):
                raise _unpaired_error(path, opened_on or number)
            if name == "seg" and not tag[2].endswith("/"):
                opened_on, text, start = number, "", tag.end()
            elif name in ("seg", "/seg"):
                sentence = text + line[start : tag.start()] if opened_on else ""
                yield position, SGML_CHARACTER.sub(lambda found: html.unescape(found[0]), sentence)
                opened_on, position, end = 0, position + 1, max(end, position + 1)
            elif name == "doc":
                author = sets, _attribute(tag[2], "sysid")
                first_position, first_author = seen.setdefault(_attribute(tag[2], "docid"), (end, author))
                position = end if author == first_author else first_position
            else:
                sets += name.endswith("set")
        if opened_on:
            text += line[start:].rstrip("\r") + " "
            if len(text) > MAX_LINE_CHARACTERS:
                raise _unpaired_error(path, opened_on)
    if opened_on:
        raise _unpaired_error(path, opened_on)


def _attribute(attributes: str, name: str) -> str:
    found = re.search(rf"""\b{name}\s*=\s*("[^"]*"|'[^']*'|\S+)""", attributes, re.IGNORECASE)
    return found[1] if found else ""


def _elements(pieces: Iterable[bytes], path: Path | None, *names: str) -> Iterator[Any]:
    """Each is dropped from the tree after its turn, so memory stays bounded."""
    from lxml import etree

    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )
    line, held = 0, 0
    try:
        for piece in chain(pieces, [b""]):
            parser.feed(piece) if piece else parser.close()
            held += len(piece)
            for _, element in parser.read_events():
                if not line and (types := element.getroottree().docinfo.internalDTD) and types.entities():
                    raise _entity_error(path, 1)
                line, held = element.sourceline, 0
                yield element
                element.clear()
                for finished in (element, *element.iterancestors()):
                    while finished.getprevious() is not None:
                        del finished.getparent()[0]
            if held > MAX_ELEMENT_BYTES:
                raise UserError(
                    f"{path}, after line {line or 1}: no <{names[-1]}> ends within the limit of "
                    f"{MAX_ELEMENT_BYTES:,} bytes."
                )
    except etree.XMLSyntaxError as error:
        reason = error.msg.partition(", line ")[0].strip()
        raise UserError(f"{path or 'Standard input'}, line {error.lineno or 1}, is not valid XML: {reason}.") from error


def _text(segment: Any, path: Path | None) -> str:
    if not len(segment):
        return segment.text or ""
    if any(not isinstance(child.tag, str) for child in segment.iter()):
        raise _entity_error(path, segment.sourceline)
    return "".join(segment.itertext())


def _entity_error(path: Path | None, line: int) -> UserError:
    return UserError(
        f"{path or 'Standard input'}, line {line}: XML entities are never expanded, but for &amp; &lt; &gt; &quot; "
        "&apos; and numbered characters. Remove the others and their declarations."
    )


def _unpaired_error(path: Path | None, line: int) -> UserError:
    return UserError(
        f"{path or 'Standard input'}, line {line}: each <seg> needs its </seg>, "
        f"within {MAX_LINE_CHARACTERS:,} characters."
    )
