"""The learner that `train` returns is an ordinary fastai one, whichever method made it."""

import pytest
import torch
from fastai.learner import load_learner
from helpers import make_valid, weights

METHODS = ["auto", "quick", "supervised", "pi", "te", "mean-teacher", "vat", "ulmfit"]


@pytest.mark.filterwarnings("ignore:load_learner", "ignore::fastai_lp.messages.TrainingWarning")
@pytest.mark.parametrize("method", METHODS)
def test_what_a_fastai_user_does_next(short_run, tmp_path, capsys, method):
    valid = make_valid(12)
    learn = short_run(None, method, valid_df=valid, check=False, mixed_precision=False)
    learn.path, trained = tmp_path, weights(learn)
    probs, targets = learn.get_preds()
    assert probs.shape == (12, 3) and [learn.dls.vocab[i] for i in targets] == valid.label.tolist()

    learn.export()
    torch.testing.assert_close(load_learner(tmp_path / "export.pkl").predict(valid.text[0])[2], probs[0])

    learn.save("trained")
    learn.lr_find(num_it=12, show_plot=False, suggest_funcs=None)
    torch.testing.assert_close(learn.get_preds()[0], probs)

    learn.dls.sampler.epoch_steps = 3
    learn.fit_one_cycle(1, 1e-3)
    assert not weights(learn).equal(trained)
    learn.load("trained")
    assert weights(learn).equal(trained) and learn.get_preds()[0].argmax(1).equal(probs.argmax(1))

    capsys.readouterr()
    learn.show_results()
    assert capsys.readouterr().out
