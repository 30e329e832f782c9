import numpy as np
import pytest
from helpers import make_pairs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from fastai_lp.all import InputError, compare, get_recipe, load_classifier, predict, train
from fastai_lp.methods.fit import best_f1_margin


@pytest.mark.parametrize("family", ["bert", "gpt2", "lstm"])
def test_both_texts_reach_the_model_and_the_longer_is_cut(learner, family):
    learn = learner(make_pairs(), family, pair_col="answer", max_len=12)
    ids, _, segments = learn.dls.test_dl([("the sea " * 20, "iron zinc")]).one_batch()
    assert ids.shape == (1, 12) and "iron zinc" in learn.dls.task.tokenizer.decode(ids[segments == 1].tolist())
    assert not learn.predict(("the", "iron"))[2].equal(learn.predict(("the", "lake"))[2])
    with pytest.raises(InputError, match=r"\(text, pair\) tuple"):
        learn.predict("the")


@given(st.lists(st.tuples(st.booleans(), st.integers(-5, 5)), min_size=2, max_size=20).filter(lambda r: r[0][0]))
def test_no_cut_has_a_better_f1_than_the_chosen_one(rows):
    truth, margins = np.array(rows, dtype=float).T
    best = max(f1_score(truth, margins >= cut) for cut in set(margins))
    assert f1_score(truth, margins > best_f1_margin(truth, margins)) == pytest.approx(best)


def test_without_validation_rows_the_label_shares_undo_the_balancing(tiny):
    learn = train(make_pairs(), "supervised", pair_col="answer", model=tiny(), max_steps=8)
    assert learn.dls.one_batch()[3].float().mean() == 0.5
    assert learn.model.class_bias.exp().tolist() == pytest.approx([0.8, 0.2])


def test_the_threshold_from_validation_rows_is_saved_with_the_model(tiny, tmp_path):
    valid, recipe = make_pairs(100, seed=1), get_recipe("supervised").replace(lr=1e-9, head_lr=1e-9)
    train(make_pairs(), recipe, pair_col="answer", valid_df=valid, model=tiny(), max_steps=8, out=tmp_path)
    loaded = load_classifier(tmp_path)
    scores = loaded.get_preds(dl=loaded.dls.test_dl(valid))[0][:, 1].numpy()
    best = max(f1_score(valid.label, scores >= cut) for cut in scores)
    assert f1_score(valid.label, predict(loaded, valid).prediction) == pytest.approx(best)
    assert "threshold was chosen on the same rows" in (tmp_path / "report.html").read_text()


def test_compare_ranks_pairs_by_f1(tiny, tmp_path):
    options = {"pair_col": "answer", "valid_df": make_pairs(50, 2), "model": tiny(), "max_steps": 40, "out": tmp_path}
    recipe = get_recipe("supervised").replace(lr=5e-3, epochs=1)
    row = compare(make_pairs(), [recipe], [60], seeds=1, test_df=make_pairs(100, 1), **options).iloc[0]
    assert row.f1 > 0.9 and row.average_precision > 0.9 and row.labeled_rows == 60
    assert "F1, %" in (tmp_path / "report.html").read_text()
