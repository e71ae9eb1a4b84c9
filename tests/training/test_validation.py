import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from torch.utils.tensorboard import SummaryWriter

from nmt import Translator
from nmt.data.corpus import Corpus, HeldOut, Side
from nmt.inference.search import padded
from nmt.training.attention_picture import CELL, INK, MARGIN, attention_picture
from nmt.training.validation import evaluate, log_evaluation

LEARNT = HeldOut(["The dog runs.", "A child reads a book."], ["Der Hund läuft.", "Ein Kind liest ein Buch."])


@pytest.fixture
def model_and_corpus():
    translator = Translator.load(Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.pt", "cpu")
    tokenizers = translator.source_tokenizer, translator.target_tokenizer
    sides = [Side(np.zeros(0), np.zeros(1), 20, tokenizer) for tokenizer in tokenizers]
    return translator.model.train().requires_grad_(), Corpus("tiny", "", *sides)


def test_loss_is_per_target_token_and_without_dropout(model_and_corpus):
    model, corpus = model_and_corpus
    held_out = HeldOut(LEARNT.sources, LEARNT.targets[::-1])
    evaluation = evaluate(model, corpus, held_out, 2)
    sources, targets = (
        corpus.source.tokenizer.encode(held_out.sources),
        corpus.target.tokenizer.encode(held_out.targets),
    )
    costs = model.eval()(*padded(model, sources), *padded(model, targets))
    assert evaluation.loss == pytest.approx(costs.sum().item() / (6 + 4))
    assert evaluation.translations == LEARNT.targets
    assert evaluation.bleu < 20 and evaluation.chrf < 20


def test_every_reference_and_the_chosen_tokeniser_count(model_and_corpus):
    held_out = HeldOut(LEARNT.sources, LEARNT.targets[::-1], [LEARNT.targets], language="ko")
    evaluation = evaluate(*model_and_corpus, held_out, 2)
    assert (evaluation.bleu, evaluation.chrf) == pytest.approx((100, 100))
    assert evaluation.signature.startswith("nrefs:2") and "tok:char" in evaluation.signature


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_live_model_of_strided_views_is_judged_and_left_alone(model_and_corpus, tmp_path, dtype, device):
    model, corpus = model_and_corpus
    for parameter in model.to(device, dtype).parameters():
        parameter.data = torch.nn.functional.pad(parameter.data, (0, 3))[..., :-3]
    random_state = torch.get_rng_state()
    evaluation = evaluate(model, corpus, LEARNT, 5)
    with SummaryWriter(tmp_path) as writer:
        log_evaluation(writer, model, corpus, LEARNT, evaluation, 1, 1.0)
    assert (evaluation.bleu, evaluation.chrf) == pytest.approx((100, 100)) and evaluation.loss < 0.1
    assert "case:mixed" in evaluation.signature
    assert model.training and torch.equal(torch.get_rng_state(), random_state)


def test_tensorboard_gets_curves_samples_and_pictures(model_and_corpus, tmp_path):
    model, corpus = model_and_corpus
    markup = "<b>a</b> *b* ![c](d) | `e` ``` &amp;"
    held_out = HeldOut([LEARNT.sources[0], "", markup], [LEARNT.targets[0], "", "x\n# y"])
    evaluation = evaluate(model, corpus, held_out, 2)
    with SummaryWriter(tmp_path) as writer:
        log_evaluation(writer, model, corpus, held_out, evaluation, step=30, training_seconds=2.5)
    events = EventAccumulator(str(tmp_path)).Reload()

    for tag, step, value in [
        ("valid/loss", 30, evaluation.loss),
        ("valid/bleu", 30, evaluation.bleu),
        ("valid/bleu_by_training_ms", 2500, evaluation.bleu),
    ]:
        assert [(event.step, event.value) for event in events.Scalars(tag)] == [(step, pytest.approx(value))]

    html = markdown_to_safe_html(events.Tensors("valid/translations/text_summary")[0].tensor_proto.string_val[0])
    assert "&lt;b&gt;a&lt;/b&gt; *b* ![c](d) | `e` ``` &amp;amp;" in html and "x # y" in html
    assert html.count("<") == len(["<pre>", "<code>", "</code>", "</pre>"])

    picture = Image.open(io.BytesIO(events.Images("valid/attention_1")[0].encoded_image_string))
    source_tokens = len(corpus.source.tokenizer.encode(held_out.sources)[0])
    assert picture.size == (MARGIN + CELL * source_tokens, MARGIN + CELL * 4)


def test_a_picture_has_target_rows_and_source_columns():
    picture = attention_picture(np.array([[0, 0, 1], [1, 0, np.nan]]), ["", "", "▁Tür"], ["door", ""])
    picture = np.asarray(picture.convert("RGB"))
    centres = picture[MARGIN + CELL // 2 :: CELL, MARGIN + CELL // 2 :: CELL]
    assert (centres == INK).all(-1).tolist() == [[False, False, True], [True, False, False]]
    above, beside = picture[:MARGIN, MARGIN:], picture[MARGIN:, :MARGIN]
    assert [part.min() < 255 for part in np.split(above, 3, axis=1)] == [False, False, True]
    assert [part.min() < 255 for part in np.split(beside, 2)] == [True, False]
