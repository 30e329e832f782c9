"""What a fastai user expects of a Learner."""

import subprocess
import sys

import pytest
import torch
from fastai.text.all import (
    ClassificationInterpretation,
    CSVLogger,
    EarlyStoppingCallback,
    GradientAccumulation,
    GradientClip,
    Learner,
    SaveModelCallback,
    accuracy,
    load_learner,
)
from helpers import FAMILIES, make_table, make_valid, rates, watch, weights

from fastai_lp.all import InputError, LayerParti, PiModel, TemporalEnsembling, semi_supervised_learner


@pytest.fixture
def shown(monkeypatch):
    """The HTML tables that fastai would display."""
    tables = []
    monkeypatch.setattr("IPython.display.display", lambda html: tables.append(html.data))
    return tables


@pytest.mark.parametrize("family", [*FAMILIES, "llama", "modernbert", "deberta", "t5"])
def test_a_group_per_layer_so_freeze_to_and_slices_work(learner, family):
    learn = learner(family=family)
    assert type(learn) is Learner
    groups = learn.splitter(learn.model)
    assert len(groups) == 5 and sum(map(len, groups)) == len(list(learn.model.parameters()))
    learn.freeze_to(-2)
    lower, upper = weights(learn, slice(3)), weights(learn, slice(3, 4))
    learn.fit(1, slice(1e-7, 1e-3))
    assert weights(learn, slice(3)).equal(lower) and not weights(learn, slice(3, 4)).equal(upper)
    assert [h["lr"] for h in learn.opt.hypers] == pytest.approx([1e-7, 1e-6, 1e-5, 1e-4, 1e-3])


@pytest.mark.parametrize("family", FAMILIES)
def test_get_preds_keeps_input_order_and_ignores_padding(learner, family):
    learn, texts = learner(family=family, head="concat"), make_valid(12).text.tolist()
    together = learn.get_preds(dl=learn.dls.test_dl(texts))[0]
    torch.testing.assert_close(together, torch.stack([learn.predict(text)[2] for text in texts]))
    label, index, probs = learn.predict(texts[0])
    assert label == learn.dls.vocab[index] and index == probs.argmax()


@pytest.mark.parametrize("family", ["bert", "gpt2", "lstm"])
def test_summary(learner, family):
    summary = learner(family=family, cbs=[LayerParti(), PiModel()]).summary()
    assert "Total params" in summary and "LayerParti" in summary


def test_showing_and_interpreting(learner, shown):
    valid = make_valid()
    learn = learner(valid_df=valid)
    learn.fit(1)
    learn.dls.show_batch(max_n=8)
    assert shown[-1].count("<td></td>") == 6  # the unlabeled rows
    learn.show_results(max_n=2, shuffle=False)
    assert valid.text[1] in shown[-1] and "predicted" in shown[-1]
    interp = ClassificationInterpretation.from_learner(learn)
    assert interp.confusion_matrix().sum(1).tolist() == [10, 10, 10]
    interp.plot_top_losses(3)
    assert valid.text[int(interp.top_losses(1)[1])] in shown[-1]
    interp.show_results([4])
    assert valid.text[4] in shown[-1]


@pytest.mark.parametrize(
    "use",
    [
        Learner.validate,
        Learner.get_preds,
        Learner.show_results,
        ClassificationInterpretation.from_learner,
        lambda learn: learn.fit(1, cbs=SaveModelCallback()),
        lambda learn: learn.fit(1, cbs=EarlyStoppingCallback("accuracy")),
    ],
)
def test_what_needs_validation_rows_says_so(learner, use):
    with pytest.raises(InputError, match="needs validation rows"):
        use(learner(metrics=accuracy))


@pytest.mark.parametrize("valid", [None, make_valid()])
def test_the_table_and_the_plot_show_the_losses_apart(learner, tmp_path, valid):
    learn = learner(valid_df=valid, metrics=accuracy)
    learn.fit_one_cycle(2, cbs=[LayerParti(), PiModel(3), CSVLogger()])
    header, _, last = (line.split(",") for line in (tmp_path / "history.csv").read_text().splitlines())
    assert header == ["epoch", "train_loss", "valid_loss", "accuracy", "sup_loss", "cons_loss", "time"]
    assert list(map(float, last[4:6])) == pytest.approx(learn.fit_log.history[10:].mean()[:2].tolist())
    _, right = learn.fit_log.plot().figure.axes
    assert max(right.lines[0].get_ydata()) == 3
    assert len(learn.recorder.plot_loss().lines) >= 2


@pytest.mark.parametrize("method", [PiModel, TemporalEnsembling])
def test_accumulation_clipping_and_mixed_precision_together(loaders, method):
    learn = semi_supervised_learner(loaders()).to_fp16()
    learn.model.bf16 = True  # emulated if need be

    def norm(learn):
        return torch.nn.utils.get_total_norm([p.grad for p in learn.model.parameters() if p.grad is not None])

    norms = watch("before_step", norm)
    learn.fit_one_cycle(2, cbs=[LayerParti(), method(), GradientAccumulation(8), GradientClip(0.01), norms])
    assert [float(norm) for norm in norms.seen] == pytest.approx([0.01] * 5, rel=1e-3)
    assert learn.fit_log.history.consistency.iloc[-1] > 0


def test_early_stopping_and_the_best_model(learner):
    learn = learner(valid_df=make_valid().assign(label="fruit"))
    before = rates([learn.model])
    trackers = [EarlyStoppingCallback(min_delta=9), SaveModelCallback(min_delta=9)]
    learn.fit(6, 1e-2, cbs=[LayerParti(), TemporalEnsembling(), *trackers])
    assert len(learn.recorder.values) == 2 and rates([learn.model]) == before
    assert learn.recorder.values[0][1] == pytest.approx(learn.validate()[0])


@pytest.mark.slow
def test_lr_find_suggests_a_rate_that_trains_well(learner):
    def make():
        cbs = [LayerParti(noise=0.1), TemporalEnsembling()]
        return learner(make_table(200, 90), valid_df=make_valid(), metrics=accuracy, cbs=cbs, bs=32, epoch_steps=60)

    def accuracy_at(rate):
        learn = make()
        learn.fit(1, rate)
        return learn.validate()[1]

    valley = make().lr_find(num_it=60, show_plot=False).valley
    assert accuracy_at(valley) > 0.8 > max(accuracy_at(valley / 100), accuracy_at(valley * 1000))


@pytest.mark.parametrize("family", ["bert", "gpt2", "lstm"])
def test_export_predicts_the_same_and_carries_no_text(learner, tmp_path, family):
    df = make_table()
    learn = learner(df, family, valid_df=make_valid(), cbs=[LayerParti(), TemporalEnsembling()])
    learn.fit(1)
    ClassificationInterpretation.from_learner(learn)
    learn.export()
    content = (tmp_path / "export.pkl").read_bytes()
    assert not any(text.encode() in content for text in [*df.text, *make_valid().text])
    loaded = load_learner(tmp_path / "export.pkl")
    assert "inputs" not in vars(loaded.mixed_batches)
    assert loaded.predict("a pear")[2].equal(learn.predict("a pear")[2])
    with pytest.raises(InputError, match="no training rows"):
        loaded.fit(1)


@pytest.mark.parametrize(
    ("cbs", "message"),
    [([LayerParti(n_frozen=4)], "has 3 layers"), ([PiModel(), TemporalEnsembling()], "two consistency methods")],
)
def test_callbacks_that_cannot_work_are_refused(learner, cbs, message):
    with pytest.raises(InputError, match=message):
        learner().fit(1, cbs=cbs)


@pytest.mark.slow
def test_importing_us_leaves_fastai_as_it_was():
    check = """
from fastai.text.all import *
import fastai.imports
def state():
    classes = (Learner, Callback, Recorder, DataLoaders, DataLoader, TfmdDL, Optimizer, nn.Linear, nn.Dropout)
    return [dict(vars(o)) for o in (*classes, fastai.imports)], list(defaults.callbacks)
before = state()
import fastai_lp.all
assert state() == before
"""
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
