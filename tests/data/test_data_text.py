import bz2
import gzip
import io
import lzma
import sys
import tracemalloc

import pytest
from backports import zstd
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt.data import text
from nmt.data.text import read_lines
from nmt.errors import UserError


def lines_of(folder, data, name="a.txt", encoding="utf-8"):
    (folder / name).write_bytes(data)
    return list(read_lines(folder / name, encoding))


@pytest.mark.parametrize(
    ("saved", "lines"),
    [
        ("", []),
        ("\ufeff", []),
        ("\n", [""]),
        ("a\n\nb", ["a", "", "b"]),
        ("a\r\r\nb\r\n\r\n", ["a", "b", ""]),
        ("\ufeffa\n\ufeffb\n", ["a", "b"]),
        ("a\rb\u2028c\x85d\fe\n", ["a b c d e"]),
        (" a  b\tc\xa0 \n", ["a  b\tc"]),
        ("\u200b\xa0\n\u3164\n\x1a", ["", "", ""]),
        ("m² ½ \u200d!\n", ["m² ½ \u200d!"]),
    ],
)
def test_lines(tmp_path, saved, lines):
    assert lines_of(tmp_path, saved.encode()) == lines


@pytest.mark.parametrize(
    ("suffix", "module"), [(".gz", gzip), (".GZ", gzip), (".bz2", bz2), (".xz", lzma), (".zst", zstd)]
)
def test_compressed_files_are_read_whole_or_refused(tmp_path, suffix, module):
    data = module.compress(b"a\n") + module.compress(b"b\n")
    assert lines_of(tmp_path, data, f"a{suffix}") == ["a", "b"]
    for damaged in (data[:-6], b"plain text\n"):
        with pytest.raises(UserError, match=f"Cannot read .*a{suffix}"):
            lines_of(tmp_path, damaged, f"a{suffix}")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("ä\r\n\nb".encode("cp1252"))))
    assert list(read_lines(None, "cp1252")) == ["ä", "", "b"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"fine\n" * 30_000 + b"B\xe4r\n", "line 30001, is not valid UTF-8. Set encoding"),
        (b"a\nB\xc3", "line 2, is not valid UTF-8"),
        ("a\nb\n".encode("utf-16"), "utf-16"),
        ("a\nb\n".encode("utf-16-le"), "NUL bytes"),
        (gzip.compress(b"a\n"), r"must end in \.gz"),
        (b"a\rb\rc\r", "CR alone"),
        (b"a\r" * 9 + b"\n", "CR alone"),
        (b"a b\r" * 300_000, "CR alone"),
        (b"a\n" + b"b" * 1_000_001 + b"\n", "line 2, is longer than the limit of 1,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, data, message):
    with pytest.raises(UserError, match=message):
        lines_of(tmp_path, data)


def test_a_line_at_the_limit_is_read(tmp_path):
    assert lines_of(tmp_path, b"a" * 1_000_000 + b"\nb") == ["a" * 1_000_000, "b"]


def test_an_endless_line_is_refused_without_expanding_it(tmp_path):
    bomb = gzip.compress(b"a" * 10_000_000) * 500
    tracemalloc.start()
    with pytest.raises(UserError, match="line 1, is longer"):
        lines_of(tmp_path, bomb, "a.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000


@pytest.mark.parametrize("encoding", ["klingon", "hex", ""])
def test_unknown_encoding(tmp_path, encoding):
    with pytest.raises(UserError, match="must be a text encoding"):
        lines_of(tmp_path, b"a", encoding=encoding)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    lines=st.lists(st.lists(st.text('aß猫😀"', min_size=1, max_size=4), max_size=3).map(" ".join), max_size=6),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(1, 9),
)
def test_blocks_may_end_anywhere(tmp_path_factory, lines, encoding, line_end, block):
    saved = "".join(line + line_end for line in lines).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        assert lines_of(tmp_path_factory.getbasetemp(), saved, encoding=encoding.removesuffix("-sig")) == lines
