"""Other people's models and machines, as they are."""

import http.server
import json
import shutil
import threading

import pandas as pd
import pytest
import torch
from helpers import make_table, make_valid, weights
from huggingface_hub import constants

from fastai_lp.all import InputError, TrainingWarning, predict, save_classifier, train
from fastai_lp.data import hub
from fastai_lp.data.loaders import usable_device
from fastai_lp.models.heads import last


@pytest.mark.parametrize("family", ["t5-encoder", "opt", "deberta-v1", "gemma-both-ways", "llama-both-ways"])
@pytest.mark.parametrize("method", ["auto", "te"])
def test_a_family_trains_in_bfloat16_and_is_saved(short_run, tiny, tmp_path, monkeypatch, family, method):
    monkeypatch.setattr("fastai_lp.models.heads.cpu_has_bf16", lambda: True)  # emulated if need be
    learn = short_run(None, method, model=tiny(family), check=False, out=tmp_path)
    assert weights(learn).isfinite().all() and learn.model.backbone.takes_bfloat16 == (family != "deberta-v1")
    pd.testing.assert_frame_equal(predict(tmp_path, make_valid()), predict(learn, make_valid()))


@pytest.mark.parametrize("family", ["llama", "opt", "gemma-both-ways", "llama-both-ways"])
def test_a_decoder_is_pooled_at_its_last_token_only_if_no_other_sees_the_whole_text(learner, family):
    model, ids = learner(family=family).model.eval(), torch.tensor([[7, 8, 9], [7, 8, 10]])
    states = model.backbone(ids, torch.ones_like(ids), 0 * ids)
    sees_ahead = not torch.allclose(states[0, 0], states[1, 0], atol=1e-6)
    assert sees_ahead == ("both-ways" in family)
    before_closing = states[:, -2]
    torch.testing.assert_close(
        model.pool(states, torch.ones_like(ids)), states.mean(1) if sees_ahead else before_closing
    )


def test_one_that_was_saved_when_all_decoders_were_pooled_so_still_is(learner, tmp_path):
    learn = learner(family="llama-both-ways")
    learn.model.pool = last
    file = save_classifier(learn, tmp_path / "model") / "classifier.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    pd.testing.assert_frame_equal(predict(file.parent, make_valid()), predict(learn, make_valid()))


@pytest.fixture
def fake_hub(tmp_path, monkeypatch):
    """A server on loopback in the Hub's place. It gives every request the answer that `reply` makes of its path."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            status, headers = server.reply(self.path)
            self.send_response(status)
            for header in {"Content-Length": "0", **headers}.items():
                self.send_header(*header)
            self.end_headers()

        do_GET = do_HEAD

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        hub._is_reachable.cache_clear()
        yield server
        server.shutdown()


@pytest.fixture
def cached(tiny, tmp_path):
    """The name of a model that plain transformers has downloaded."""
    shutil.copytree(tiny(), (root := tmp_path / "hub/models--owner--tiny") / "snapshots" / ("a" * 40))
    (root / "refs").mkdir()
    (root / "refs/main").write_text("a" * 40)
    return "owner/tiny"


def test_a_cached_model_asks_a_failing_network_once(fake_hub, cached):
    fake_hub.reply = lambda path: (503, {})
    with pytest.warns(TrainingWarning, match="With no network"):
        assert train(make_table(), "quick", model=cached, check=False).dls.c == 3
    assert len(fake_hub.asked) == 1


def test_files_that_a_mirror_lacks_are_asked_for_in_one_run_only(fake_hub, cached, recwarn):
    found = {"ETag": '"e"', "X-Repo-Commit": "a" * 40}
    fake_hub.reply = lambda path: (200, found) if path.endswith("/config.json") else (404, {})
    train(make_table(), "quick", model=cached, check=False)
    fake_hub.asked.clear(), hub._is_reachable.cache_clear()
    train(make_table(), "quick", model=cached, check=False)
    assert not fake_hub.asked and not [w for w in recwarn if w.category is TrainingWarning]


def test_a_gated_model_says_to_log_in(fake_hub):
    fake_hub.reply = lambda path: (401, {"X-Error-Code": "GatedRepo"})
    with pytest.raises(InputError, match=r"is gated.*log in"):
        train(make_table(), model="owner/gated")


def test_devices(short_run, monkeypatch):
    with pytest.raises(InputError, match="The device 'toaster' can't be used"):
        short_run(device="toaster")
    monkeypatch.setattr("fastai_lp.data.loaders.default_device", lambda: torch.device("mps"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert usable_device().type == "cpu"


@pytest.mark.parametrize("method", ["auto", "te"])
def test_no_tensor_is_float64_which_mps_refuses(short_run, method):
    made = set()

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function.__name__ in ("to", "new_tensor") or "device" in (kwargs or {}):
                made.add(getattr(result, "dtype", None))
            return result

    with Spy():
        short_run(None, method, minutes=3 if method == "auto" else None, check=False)
    assert torch.float32 in made and torch.float64 not in made
