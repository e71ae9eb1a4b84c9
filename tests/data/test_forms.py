"""One corpus in each form that people have."""

import csv
import gzip
import io
import json
import sys
import tarfile
import tracemalloc
import unicodedata
import zipfile
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from backports import zstd
from hypothesis import given, settings
from hypothesis import strategies as st
from prepared import pairs_of, saved, split_corpus, written

from nmt.data import markup, pairs, sentences, vocabulary
from nmt.data.config import DataConfig
from nmt.data.formats import Reading
from nmt.data.prepare import prepare
from nmt.errors import UserError

PAIRS = [["The dog runs.", "Der Hund läuft."], ["It rains.", "Es regnet."]]
ROWS = "The dog runs.\tDer Hund läuft.\nIt rains.\tEs regnet.\n"


def lines(texts, end="\n"):
    return "".join(text + end for text in texts)


def delimited(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data := io.BytesIO(), row_group_size=3)
    return data.getvalue()


def tmx(rows, prologue=""):
    unit = '<tu><tuv xml:lang="de-DE"><seg>{1}</seg></tuv><tuv xml:lang="EN"><seg>{0}</seg></tuv></tu>'
    units = lines(unit.format(*row) for row in rows)
    return f'{prologue}<tmx version="1.4"><header srclang="en"/><body>\n{units}</body></tmx>'


def segments(texts):
    return lines(f'<seg id="{i}">{escape(text)}</seg>' for i, text in enumerate(texts))


def every_form(folder, rows):
    """The settings for each."""

    def file(name, content, **settings):
        return {"file": written(folder / name, content), **settings}

    def sides(name, source, target):
        return {"source": written(folder / f"en.{name}", source), "target": written(folder / f"de.{name}", target)}

    en, de = map(list, zip(*rows, strict=True))
    flat = [{"id": i, "de": target, "en": source} for i, (source, target) in enumerate(rows)]
    nested = [{"id": str(i), "translation": {"de": target, "en": source}} for i, (source, target) in enumerate(rows)]
    chosen = {"columns": ["en", "de"]}
    yield sides("txt", lines(en), lines(de))
    yield sides("nfd", *("\ufeff" + unicodedata.normalize("NFD", lines(side, "\r\n")) for side in (en, de)))
    yield sides("zst", *(zstd.compress(lines(side).encode()) for side in (en, de)))
    yield sides("sgm", *(f'<refset>\n<doc docid="a">\n{segments(side)}</doc>\n</refset>' for side in (en, de)))
    yield file("a.xml", f"<dataset><doc><src>{segments(en)}</src><ref>{segments(de)}</ref></doc></dataset>")
    sides("1.part", lines(en[:1]), lines(de[:1])), sides("2.part", lines(en[1:]), lines(de[1:]))
    yield {"source": str(folder / "en.*.part"), "target": [str(folder / f"de.{i}.part") for i in (1, 2)]}
    yield file("raw.tsv", lines(map("\t".join, rows)))
    yield file("scored.tsv.gz", gzip.compress(lines(f"1.0{i}\t{s}\t{t}" for i, (s, t) in enumerate(rows)).encode()))
    yield file("sheet.tsv", delimited([["TARGET", "Source"], *zip(de, en, strict=True)], delimiter="\t"))
    yield file("comma.csv", delimited([["English", "German"], *rows]))
    yield file("semicolon.csv", delimited([["DE", "EN"], *zip(de, en, strict=True)], delimiter=";"), **chosen)
    yield file("quoted.csv", delimited(rows, quoting=csv.QUOTE_ALL).encode("utf-16"), encoding="utf-16")
    yield file("flat.jsonl", lines(map(json.dumps, flat)), **chosen)
    yield file("nested.json", lines(json.dumps(record, ensure_ascii=False) for record in nested), **chosen)
    yield file("flat.parquet", parquet(flat), source_language="en")
    yield file("nested.parquet", parquet(nested), **chosen)
    yield file("a.tmx", tmx([map(escape, row) for row in rows]).encode("utf-16"))
    yield {
        "file": [
            file("1.csv", delimited([["en", "de"], rows[0]]))["file"],
            file("2.jsonl", lines(map(json.dumps, flat[1:])))["file"],
        ]
    }


WORDS = st.sampled_from(
    ["Bär", "é", "猫", "한", "a,b", "c;", '"', '"so"', "it's", "<b>", "&amp;", "&", "\\n", "NA", "7"]
)
SENTENCES = st.lists(WORDS, max_size=4).map(lambda words: " ".join([*words, "end."]))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(rows=st.lists(st.lists(SENTENCES, min_size=2, max_size=2), min_size=2, max_size=8), sampled=st.booleans())
@pytest.mark.slow
def test_the_same_pairs_in_every_form_give_the_same_fingerprint(tmp_path_factory, rows, sampled):
    fingerprints = set()
    with pytest.MonkeyPatch.context() as patch:
        if sampled:  # as for a large corpus, where the text's size decides what is learnt from
            patch.setattr(vocabulary, "SAMPLE_CHARACTERS", 60)
        for form in every_form(tmp_path_factory.mktemp("forms"), rows):
            held_out = {f"test_{key}": value for key, value in form.items() if key in DataConfig.path_keys}
            corpus = prepare(DataConfig(vocab_size=1000, max_length=200, **form, **held_out))
            assert pairs_of(corpus) == rows, form
            assert any(note.startswith(f"{len(rows)} of the {len(rows)} test pairs") for note in corpus.notes), form
            fingerprints.add(corpus.fingerprint)
    assert len(fingerprints) == 1


def rows_as(pattern):
    return lines(pattern.format(*pair, i=i) for i, pair in enumerate(PAIRS))


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.tsv", "en\tde\n" + ROWS, {}),
        ("a.tsv", "text_en\ttext_de\n" + rows_as("{0}\t{1}\ntext_en\ttext_de"), {}),
        ("a.tsv", "tgt_de\tsrc_en\n" + rows_as("{1}\t{0}"), {"columns": ["en", "de"]}),
        ("a.csv", "Text,,Values\nen,de,score\n" + rows_as("{0},{1},{i}"), {}),
        ("a.csv", "de,text\n" + rows_as("{1},{0}"), {"target_language": "de"}),
        ("a.csv", ",0,1\n" + rows_as("{i},{0},{1}"), {}),
        ("a.tsv", "My corpus\n\nEnglish (US)\tDeutsch\n" + ROWS, {}),
        ("a.tsv", "deu_Latn\teng_Latn\n" + rows_as("{1}\t{0}"), {"target_language": "de"}),
        ("a.tsv", "German\tEnglish\n" + rows_as("{1}\t{0}"), {"columns": ["EN", "de"]}),
        ("a.tsv", "Ziel\tQuelle\n" + rows_as("{1}\t{0}"), {"columns": ["quelle", "ziel"]}),
        ("a.tsv", "Nr\tEins\tZwei\n" + rows_as("{i}\t{0}\t{1}"), {}),
        ("a.tsv", "source\ten\tde\n" + rows_as("The news\t{0}\t{1}"), {}),
        ("a.tsv", rows_as("{1}\tA remark.\t{0}"), {"columns": ["3", "1"]}),
        ("tatoeba.tsv", rows_as("127{i}\t{0}\t99{i}\t{1}"), {}),
        ("anki.tsv", rows_as("{0}\t{1}\tCC-BY 2.0 (France) Attribution: tatoeba.org #{i}"), {}),
        ("labelled.tsv", rows_as("eng\tdeu\t{0}\t{1}"), {}),
        ("paracrawl.tsv", rows_as("http://a.example/x\twww.b.example\t{0}\t{1}\t0.7\t9f{i}a"), {}),
        ("jparacrawl.tsv", rows_as("a.example\thttp://b.example/x y\tc.example/z\t{0}\t{1}"), {}),
        ("a.csv", "Column 1,Column 2\n" + rows_as("{0},{1}"), {}),
        ("a.csv", "input_text,labels\n" + rows_as("{0},{1}"), {}),
        ("a.tsv", "en\tde\tremark\n" + ROWS, {}),
        ("a.en-de.tsv", ROWS, {"source_language": "en", "target_language": "de"}),
        ("my_en_de.tsv", ROWS, {"source_language": "en"}),
        ("wmt_en.tsv", ROWS, {"source_language": "en"}),
        ("a.de-en.tsv", rows_as("{1}\t{0}"), {"source_language": "en", "columns": ["2", "1"]}),
        ("a.csv", "sep=;\n" + rows_as("{0};{1}") + ";\n", {}),
        ("pandas.csv", ",translation,text\n" + rows_as("{i},{1},{0}"), {}),
        ("a.csv", 'src, tgt\n"The dog\r\nruns.", "Der Hund läuft."\n\nIt rains.,Es regnet.,\n', {}),
        ("a.tsv", 'en\tde\n"The dog\nruns."\tDer Hund läuft.\nIt rains.\t"Es\tregnet."\n', {}),
        ("a.tsv", rows_as('{i}\t"{0}"\t"{1}"'), {}),
        ("a.jsonl", rows_as('{{"tgt": "{1}", "meta": {{}}, "src": "{0}"}}\n') + '{"tgt": null, "src": "A"}', {}),
        ("a.xml", tmx([["The <bpt i='1'>&lt;b></bpt><hi>dog</hi><ept i='1'/> runs.", PAIRS[0][1]], PAIRS[1]]), {}),
        ("a.tmx", tmx(PAIRS, '<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'), {"columns": ["en", "de"]}),
    ],
)
def test_the_right_columns_are_found(tmp_path, name, content, settings):
    assert pairs_of(split_corpus(file=written(tmp_path / name, content), **settings)) == PAIRS


@pytest.mark.parametrize("language", [{"source_language": "eng"}, {"target_language": "de-AT"}])
def test_a_file_of_the_other_direction_is_refused(tmp_path, language):
    table = written(tmp_path / "WikiMatrix.de-en.tsv", rows_as("1.{i}\t{1}\t{0}"))
    with pytest.raises(UserError, match=r"de-en in its name is the reverse.*data.columns=\[3,2\]"):
        split_corpus(file=table, **language)
    document = f'<doc><src lang="de">{segments(["Ja"])}</src><ref lang="en">{segments(["Yes"])}</ref></doc>'
    suite = f'<doc><src lang="de">{segments(["Nein"])}</src></doc>'
    files = saved(tmp_path, tsv=ROWS, test_file=f"<dataset>{document}{suite}</dataset>")
    with pytest.raises(UserError, match="line [12]: its (source language is de|target language is en), not"):
        split_corpus(**files, **language)
    assert "misaligned" not in str(split_corpus(**files, source_language="deu", target_language="en-GB").notes)


def test_a_column_that_says_where_the_text_is_from_is_not_the_source(tmp_path):
    rows = [[f"Dog {i}", f"Hund {i}"] for i in range(20)]
    content = delimited([["source", "text", "translation"], *(["The daily news", *row] for row in rows)])
    assert pairs_of(split_corpus(file=written(tmp_path / "a.csv", content))) == rows


@pytest.mark.parametrize(
    "rows",
    [
        [["Yes", "Ja"], ["No", "Nein"]],
        [["No", "No"], ["Hi", "Hola"]],
        [["English", "Englisch"], ["Text", "Text"]],
        [["Chapter 1", "Kapitel 1"], ["1984", "1984"], *PAIRS],
        [['"Go', "Geh"], ['on"', "weiter"]],
        [["Go", '"Geh'], ["on", 'weiter"']],
        [['"Go', 'Geh"'], *PAIRS],
        [['"Go."', '"Geh."'], *PAIRS],
        [['"A ""b"""', "c"], ['5" disk', "Diskette"]],
    ],
)
def test_a_raw_tsv_keeps_every_line_and_quote(tmp_path, rows):
    assert pairs_of(split_corpus(**saved(tmp_path, tsv=lines(map("\t".join, rows))))) == rows


def archive(kind):
    data = io.BytesIO()
    if kind == "tar":
        with tarfile.open(fileobj=data, mode="w") as file:
            file.addfile(tarfile.TarInfo("a.en"))
    else:
        with zipfile.ZipFile(data, "w") as file:
            file.writestr(kind, ROWS)
    return data.getvalue()


JSON_ROW = '{"en": "A dog", "de": "Ein Hund"}\n'
LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))


@pytest.mark.parametrize(
    ("key", "name", "content", "message"),
    [
        ("file", "a.tsv", rows_as("{0}\t{1}\t{0}"), r"not clear.*1: 'The dog runs.', 2: .*data.columns=\[1,2\]"),
        ("file", "a.csv", "en,de,fr\n" + rows_as("{0},{1},{0}"), r"not clear.*data.columns=\[en,de\]"),
        ("file", "a.jsonl", f'{{"translation": {JSON_ROW.strip()}}}', r"not clear.*data.columns=\[en,de\]"),
        ("tsv", "a.tsv", rows_as("{i}\t{0}"), "fewer than two columns hold text"),
        ("file", "a.csv", "en,de\n", "no row has text on both sides"),
        ("file", "a.txt", ROWS, "does not give its format.*data.tsv"),
        ("file", "a.csv", "en,de\na,b\nc,d,e\nf,g\n", r"a.csv, line 3, has 3 cell"),
        ("file", "a.tsv", ROWS + "A\tdog\tEin Hund\n", r"a.tsv, line 3, has 3 cell.*data.tsv"),
        ("file", "a.tsv", ROWS + "\nHund\n", r"a.tsv, line 4, has 1 cell"),
        ("tsv", "a.txt", rows_as("{i}\t{0}\t{i}\t{1}") + "7\tA\tdog\t8\tEin Hund\n", r"a.txt, line 3, has 5 cell"),
        ("tsv", "a.txt", rows_as("1.{i}\t{0}\t{1}") + "A dog\tEin Hund\n", r"a.txt, line 3, has 2 cell"),
        ("file", "a.csv", "en,de\na,b\nc\n", r"a.csv, line 3, has 1 cell"),
        ("file", "a.csv", 'en,de\na,b\n"c,d\ne,f\n', r"a.csv, line 3, starts a malformed row"),
        ("file", "a.csv", 'en,de\n"' + "a a a a a\n" * 110_000, "line 2.*limit of 1,000,000"),
        ("file", "a.jsonl", JSON_ROW + "{'en'\n", "a.jsonl, line 2, is not valid JSON"),
        ("file", "a.jsonl", JSON_ROW + "[" * 100_000, "line 2, is not valid JSON"),
        ("file", "a.json", f"[{JSON_ROW.strip()}]", "line 1, is not a JSON object.*converts an array"),
        ("file", "a.jsonl", JSON_ROW + '{"en": "A"}', "line 2: 'de' is missing"),
        ("file", "a.jsonl", JSON_ROW + '{"en": "A", "de": ["B"]}', "line 2: 'de' is .*not text"),
        ("file", "a.jsonl", JSON_ROW + '{"en": "A", "de": "\\ud800"}', "line 2: 'de' holds half"),
        ("file", "a.jsonl", "", "No usable pair"),
        ("file", "a.parquet", parquet([{"en": "a", "de": "b"}])[:-9], "Cannot read .*a.parquet as Parquet"),
        ("file", "a.parquet", parquet([{"en": "a", "de": "b " * 500_001}]), "row 1: 'de' is longer than the limit"),
        ("file", "a.tmx", tmx([*PAIRS, ["a & b", "c"]]), "a.tmx, line 4, is not valid XML"),
        ("file", "a.tmx", tmx(PAIRS)[:-9], "is not valid XML"),
        ("file", "a.tmx", tmx(PAIRS).replace(' xml:lang="EN"', ""), "line 2: a <tuv> needs"),
        ("file", "a.tmx", tmx([["&e9;", "b"]], f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]>'), "(?i)entit"),
        ("file", "a.tmx", tmx([["&nbsp;", "b"]], '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'), "line 2: XML entities"),
        ("source", "a.sgm", '<!DOCTYPE srcset [<!ENTITY a "b">]>\n<srcset><seg>&a;</seg>', "line 1: XML entities"),
        ("source", "a.sgm", "<srcset>\n<seg>a\n<seg>b</seg>", "a.sgm, line 2: each <seg> needs"),
        ("file", "a.sgm", "<srcset><seg>a</seg>", "Give it as a source or a target file"),
        ("source", "a.jsonl", JSON_ROW, "a.jsonl is JSON Lines, not plain text.*data.file"),
        ("source", "a.txt", JSON_ROW, "is JSON Lines, not plain text"),
        ("source", "a.csv.gz", gzip.compress(b"a,b\n"), "is CSV, not plain text"),
        ("source", "a.txt", ROWS * 2, "has tab-separated columns"),
        ("source", "a.txt", parquet([{"en": "a"}]), "is Parquet, not plain text"),
        ("source", "a.xlf", '<?xml version="1.0"?><xliff/>', "is markup"),
        ("tsv", "a.txt", tmx(PAIRS), "is TMX, not tab-separated"),
        ("tsv", "a.csv", "a,b\n", "1 no tab.*data.file"),
        ("source", "a.en.gz", gzip.compress(archive("tar")), "is an archive.*unpack"),
        ("file", "a.csv", archive("a.csv"), "is an archive.*unpack"),
        ("file", "a.xlsx", archive("xl/workbook.xml"), "is a workbook. Save its sheet as CSV"),
        ("tsv", "a", archive("xl/workbook.xml"), "is a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals_name_the_cause(tmp_path, key, name, content, message):
    path = written(tmp_path / name, content)
    with pytest.raises(UserError, match=message):
        split_corpus(**{key: path}, **{"target": path} if key == "source" else {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["1", "2"]}, "asks for 'score', which holds numbers"),
        ({"columns": ["en", "fr"]}, "asks for fr, which no columns match"),
        ({"columns": ["en", "2"]}, "twice"),
        ({"columns": ["0", "9"]}, "asks for 0"),
        ({"target_language": "fr"}, "no column is in the target language, fr"),
    ],
)
def test_columns_that_cannot_be_had(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        split_corpus(**saved(tmp_path, tsv="score\ten\tde\n" + rows_as("0.5\t{0}\t{1}")), **settings)


def test_an_external_entity_is_not_read(tmp_path):
    other = tmp_path / "other.txt"
    other.write_text("<unbalanced")  # reading it would give another error
    content = tmx([["&other;", "b"]], f'<!DOCTYPE tmx [<!ENTITY other SYSTEM "{other.as_uri()}">]>')
    with pytest.raises(UserError, match="entities are never expanded"):
        split_corpus(file=written(tmp_path / "a.tmx", content))


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    path = written(tmp_path / "a.parquet", parquet([{"en": "a", "de": "b"}]))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match=r"nmt-throughput\[parquet\]"):
        split_corpus(file=path)


def test_the_limits_hold_for_every_form(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_LINES", 3)
    monkeypatch.setattr(sentences, "MAX_HELD_OUT_CHARACTERS", 25)
    for form in every_form(tmp_path, PAIRS * 2):
        with pytest.raises(UserError, match="over the limit of 3 lines"):
            split_corpus(**form)
        held_out = {f"test_{key}": value for key, value in form.items() if key in DataConfig.path_keys}
        with pytest.raises(UserError, match="over the limit of 25 characters"):
            split_corpus(**form, **held_out)
    monkeypatch.setattr(markup, "MAX_ELEMENT_BYTES", 100_000)
    with pytest.raises(UserError, match="no <tu> ends within the limit"):
        split_corpus(file=written(tmp_path / "a.tmx", tmx([["a" * 300_000, "b"]])))


@pytest.mark.parametrize(
    ("name", "row"), [("a.csv", '"{0}",{1}'), ("a.tsv", '"""{0}"""\t{1}'), ("a.jsonl", '{{"en": "{0}", "de": "{1}"}}')]
)
def test_a_table_is_never_held_whole(tmp_path, monkeypatch, name, row):
    monkeypatch.setattr(pairs, "CHUNK_CHARACTERS", 10_000)
    path = tmp_path / name
    path.write_text(lines([row.format("a " * 200, "b " * 200)] * 10_000))
    part = pairs.one_file(path, False, Reading())
    pairs.with_languages_of(part, Reading())  # loads the names of languages
    tracemalloc.start()
    rows = pairs.ParallelText([part], Reading()).rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 10_000 and peak < path.stat().st_size / 2


IWSLT = """<?xml version="1.0" encoding="UTF-8"?>
<mteval><refset setid="a" refid="1">
<doc docid="1"><url>http://a.example</url><title>Not a sentence</title>
<seg id="1"> R&D &amp; a <b &#228; &copy </seg></doc>
<DOC docid="2"><SEG id=1>over
lines</SEG></DOC></refset>
<refset setid="a" refid="2"><doc docid="2"><seg id="1">other</seg></doc></refset></mteval>"""
WMT = """<dataset><collection><doc><src lang="en"><p><seg id="1">a</seg><seg id="2">b</seg></p></src>
<ref lang="de" translator="A"><p>
<seg id="1">R&amp;D &amp; a &lt;b ä &amp;copy</seg><seg id="2">over lines</seg></p></ref>
<ref lang="de" translator="B"><p><seg id="2">other</seg></p></ref>
<hyp system="x"><p><seg id="1">wrong</seg></p></hyp></doc></collection></dataset>"""


@pytest.mark.parametrize("content", [IWSLT, WMT])
def test_a_test_set_gives_all_its_references_and_trains_on_the_first(tmp_path, content):
    corpus = split_corpus(**saved(tmp_path, source="a\nb\n", target=content, test_source="a\nb\n", test_target=content))
    assert corpus.test.references == [["R&D & a <b ä &copy", "over lines"], [None, "other"]]
    assert [target for _, target in pairs_of(corpus)] == corpus.test.targets


def test_several_references_and_the_language_reach_the_held_out_set(tmp_path):
    files = saved(tmp_path, tsv="en\tzh\na\tA\nb\tB\n", valid_source="a\nb\nc\n", one="X\n\nC\n", two="A\nY\nZ\n")
    references = [files.pop("one"), files.pop("two")]
    corpus = split_corpus(**files, valid_target=references, bleu_tokenizer="char")
    assert corpus.valid.references == [["X", "Y", "C"], ["A", "", "Z"]]
    assert (corpus.valid.language, corpus.valid.bleu_tokenizer) == ("zh", "char")
    assert any(note.startswith("1 of the 3 validation pairs") for note in corpus.notes)


def test_globs_pair_files_up_and_are_fixed_when_a_run_starts(tmp_path):
    for stem in ("a", "a.dev", "b[1]"):
        written(tmp_path / f"{stem}.en", f"{stem} en"), written(tmp_path / f"{stem}.de", f"{stem} de")
    config = DataConfig(source=str(tmp_path / "*.en"), target=str(tmp_path / "*.de"), tokenizer="whitespace")
    config.make_paths_absolute()
    written(tmp_path / "c.en", "c")
    assert pairs_of(prepare(config)) == [[f"{stem} en", f"{stem} de"] for stem in ("a", "a.dev", "b[1]")]
    with pytest.raises(UserError, match="name 4 and 3 files"):
        split_corpus(source=str(tmp_path / "*.en"), target=config.target)
