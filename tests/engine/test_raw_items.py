"""Items that are no images reach the sweep and the model as they are, and are shown as such."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from torch.utils.data import DataLoader

import invwidgets as iw
from invwidgets.modalities.previews import text_of
from tests.helpers import card_of

SAMPLES = Path(__file__).parents[1] / "samples"
# A sample holds hashes of these sentences and of the source of `cut`, so neither may change.
WORDS = ["good", "fine", "great"], ["bad", "poor", "awful"]
LABELS = [at % 2 for at in range(120)]
SENTENCES = [f"<b>№{at}</b> " + "so " * (at % 5) + WORDS[at % 2][at % 3] for at in range(120)]
OPTIONS = {"layout": "raw", "progress": False}


def cut(sentences, words):
    return [" ".join(each.split()[:words]) for each in sentences]


SHORTEN = iw.Sweep(cut, [3, 5, 9], "words kept", identity=9)


def sentiment(sentences):
    assert type(sentences) is list
    return torch.tensor(
        [[sum(w in s for w in words) for words in WORDS] for s in sentences]
    ).float()


def right(model=sentiment):
    """The scores (τ, n) by a plain loop."""
    answers = [np.asarray(model(cut(SENTENCES, words))) for words in SHORTEN.values]
    return np.array([(each.argmax(1) if each.ndim == 2 else each) == LABELS for each in answers])


def check(data, model=sentiment, sweep=SHORTEN, **options):
    return iw.check(model, data, sweep, stop_early=False, **OPTIONS, **options)


@pytest.mark.parametrize(
    "data",
    [
        (SENTENCES, LABELS),
        (np.array(SENTENCES), np.array(LABELS)),
        (pd.Series(SENTENCES), pd.Series(LABELS)),
        list(zip(SENTENCES, LABELS, strict=True)),
        [{"text": text, "label": label} for text, label in zip(SENTENCES, LABELS, strict=True)],
        pd.DataFrame({"text": SENTENCES, "label": LABELS}),
        DataLoader(list(zip(SENTENCES, LABELS, strict=True)), batch_size=50),
    ],
    ids=["lists", "arrays", "columns", "pairs", "dicts", "frame", "loader"],
)
def test_sentences_in_any_form_are_scored_as_by_a_plain_loop(data):
    found = check(data)
    np.testing.assert_array_equal(found.scores, right()[:, found.indices])
    assert "Input: a list of str" in found.description


def test_sentences_alone_keep_their_untransformed_answers():
    found = check(SENTENCES, task="classification")
    np.testing.assert_array_equal(found.scores, right()[:, found.indices])


def test_a_text_pipeline_of_scikit_learn_takes_them():
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(SENTENCES, LABELS)
    found = check((SENTENCES, LABELS), pipeline)
    np.testing.assert_array_equal(found.scores, right(pipeline.predict)[:, found.indices])


def test_a_preprocess_may_turn_them_into_a_tensor():
    found = check((SENTENCES, LABELS), torch.nn.Identity(), preprocess=sentiment)
    np.testing.assert_array_equal(found.scores, right()[:, found.indices])


@dataclass
class Message:
    text: str


def test_objects_are_never_changed_by_a_sweep_or_a_model():
    def shorten(messages, words):
        for each, text in zip(messages, cut([m.text for m in messages], words), strict=True):
            each.text = text
        return messages

    def model(messages):
        return sentiment([vars(each).pop("text") for each in messages])

    messages = list(map(Message, SENTENCES))
    before = copy.deepcopy(messages)
    found = check((messages, LABELS), model, iw.Sweep(shorten, SHORTEN.values, identity=9))
    np.testing.assert_array_equal(found.scores, right()[:, found.indices])
    assert messages == before


def test_waveforms_of_several_lengths_come_as_a_list_and_are_drawn():
    waves = [(2 * label - 1) * np.linspace(0, 1, 20 + at) for at, label in enumerate(LABELS)]
    offset = iw.Sweep(lambda batch, value: [each + value for each in batch], [0, 1], identity=0)
    found = check(
        (waves, LABELS), lambda batch: torch.tensor([each.mean() for each in batch]), offset
    )
    assert found.drop.tolist() == [0, 0.5]
    assert found._findings.examples[0].pictures[0].url.startswith("data:image/png")


def test_examples_show_the_sentences_also_from_a_file(tmp_path):
    audit = iw.audit(sentiment, (SENTENCES, LABELS), [SHORTEN], stop_early=False, **OPTIONS)
    audit.save(tmp_path / "audit")
    found = iw.load(tmp_path / "audit")[SHORTEN.name]
    example = found._findings.examples[0]
    sentence = SENTENCES[int(example.name.removeprefix("item "))]
    shown = [sentence, *cut([sentence], SHORTEN.values[example.step])]
    assert [text_of(each.url) for each in example.pictures] == shown
    drawn = {" ".join(text.get_text().split()) for axes in found.plot().axes for text in axes.texts}
    assert set(shown) <= drawn
    same = iw.audit(sentiment, (SENTENCES, LABELS), [SHORTEN], tmp_path / "audit", **OPTIONS)
    assert same[SHORTEN.name].drop.tolist() == [0, 0, 0]


def test_an_analysis_shows_them_live_and_from_a_file(explore, tmp_path):
    live = explore(sentiment, (SENTENCES, LABELS), sweep=SHORTEN, layout="raw", samples=120)
    live.wait().save(tmp_path / "result")
    viewer = iw.explore(iw.load(tmp_path / "result"))
    np.testing.assert_allclose(live.wait().behavior.accuracy, right().mean(1))
    for widget in (live, viewer):
        group = card_of(widget, "fragile")["groups"][0]
        assert SENTENCES[int(group["title"].split()[1])].startswith(
            text_of(group["pictures"][0]["url"])
        )
    viewer.close()


def test_the_sample_of_an_audit_of_version_2_opens_and_is_a_baseline():
    old = iw.load(SAMPLES / "audit-v2.iwa")
    found = old[SHORTEN.name]
    np.testing.assert_array_equal(found.scores, right()[:, found.indices])
    assert (old.label, len(found.indices)) == ("outside", 100)
    assert text_of(found._findings.examples[0].pictures[0].url) in SENTENCES
    again = iw.audit(sentiment, (SENTENCES, LABELS), [SHORTEN], old, max_drop=0.1, **OPTIONS)
    assert (again.label, again[SHORTEN.name].drop.tolist()) == ("within", [0, 0, 0])


def test_the_sample_of_a_result_of_version_3_opens():
    old = iw.load(SAMPLES / "result-v3.iw")
    accuracy = right().mean(1)
    np.testing.assert_allclose(old.behavior.accuracy, accuracy)
    np.testing.assert_allclose(old.check().drop, accuracy[-1] - accuracy, atol=1e-12)
    assert old.weights.shape == (3, 2, 2, 2)
    assert set(old._findings.thumbnails.pictures[-1]) <= set(SENTENCES)


def test_the_built_in_sweeps_are_neither_offered_nor_assumed():
    for start in (iw.audit, iw.explore):
        with pytest.raises(ValueError, match="pass your own"):
            start(sentiment, (SENTENCES, LABELS), layout="raw")


PIPELINE = make_pipeline(CountVectorizer(), MultinomialNB()).fit(SENTENCES, list(map(str, LABELS)))


@pytest.mark.parametrize(
    ("changed", "cure"),
    [
        ({"sweep": iw.Sweep.of(lambda _: str.upper, [0, 1], identity=0)}, r"Sweep\(fn, values\)"),
        ({"sweep": [SHORTEN]}, r"call audit\(\)"),
        ({"model": PIPELINE.predict}, "pass the estimator itself"),
        ({"model": lambda: PIPELINE}, "If it builds the model, call it"),
        ({"layout": None}, 'pass layout="raw"'),
        ({"score": lambda outputs, targets: 1}, r"fn\(outputs, reference_outputs, targets\)"),
    ],
)
def test_a_usual_slip_names_its_cure(changed, cure):
    given = {"model": sentiment, "data": (SENTENCES, LABELS), "sweep": SHORTEN, **OPTIONS}
    with pytest.raises((TypeError, ValueError), match=cure):
        iw.check(**given | changed)


def test_a_score_of_your_own_gets_a_models_words():
    def is_right(words, _, targets):
        return words == targets.numpy().astype(str)

    found = check((SENTENCES, LABELS), PIPELINE.predict, score=is_right)
    wanted = right(lambda texts: PIPELINE.predict(texts).astype(int))
    np.testing.assert_array_equal(found.scores, wanted[:, found.indices])
