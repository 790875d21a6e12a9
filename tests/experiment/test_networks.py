"""Replicates, history, saved weights and a user's own architecture."""

import json

import pytest
import torch
from torch import nn

import overparam as op
from overparam.experiment._jobs import worker
from overparam.experiment.cli import run_command
from overparam.experiment.data import load_digits


def define_model(activation=nn.ReLU, dropout=0.2):
    """Return a local function, which like one in a notebook cannot be imported by name."""

    def build_model(width):
        layers = [nn.Flatten(), nn.LazyLinear(4 * width), activation(), nn.Dropout(dropout)]
        return nn.Sequential(*layers, nn.Linear(4 * width, 4))

    return build_model


def compute_pair_variance(networks, images):
    x = torch.from_numpy(images.standardise_pixels(images.test))
    logits = torch.stack([network(x) for network in networks]).detach()
    return op.bias_variance(logits, images.test_labels).variance


@pytest.mark.parametrize("model", [None, define_model()])
def test_loaded_networks_reproduce_the_record(make_plan, run_worker, images, tmp_path, model):
    options = {"widths": [3], "replicates": 2, "precision": "float32", "model": model}
    run_worker(make_plan(tmp_path, save_weights=True, **options))
    report = op.report(tmp_path)
    for row in report.rows:
        networks = [report.load_network(3, row["branches"], 0, i, model=model) for i in range(4)]
        assert all(type(network) is op.Parallel and not network.training for network in networks)
        pairings = {"variance": [(0, 1), (2, 3)], "same_sample_variance": [(0, 2), (1, 3)]}
        for score, pairs in pairings.items():
            values = [compute_pair_variance([networks[i] for i in pair], images) for pair in pairs]
            assert row[score] == pytest.approx(sum(values) / 2, rel=1e-4)
    with pytest.raises(ValueError, match="index"):
        report.load_network(3, 1, 0, 4, model=model)


def test_weights_are_not_saved_by_default(make_plan, run_worker, tmp_path):
    run_worker(make_plan(tmp_path))
    with pytest.raises(ValueError, match="save_weights"):
        op.report(tmp_path).load_network(2, 1, 0)


def test_the_history_is_log_spaced_and_changes_no_result(
    make_plan, run_worker, tmp_path, monkeypatch
):
    options = {"epochs": 20, "branches": [1], "n": 16}
    run_worker(make_plan(tmp_path / "history", **options))
    monkeypatch.setattr(worker, "HISTORY_LENGTH", 0)
    run_worker(make_plan(tmp_path / "plain", **options))
    [record], [plain] = (op.report(tmp_path / name).records for name in ("history", "plain"))
    assert [entry["epoch"] for entry in record["history"]] == [1, 2, 3, 4, 5, 7, 10, 14, 20]
    assert record["scores"] == plain["scores"]
    assert record["history"][-1]["risk"] == record["scores"]["risk"]
    assert record["history"][-1]["train_loss"] < record["history"][0]["train_loss"]


def test_a_model_with_dropout_resumes_identically_and_an_edit_is_rejected(
    make_plan, run_worker, tmp_path, monkeypatch
):
    monkeypatch.setattr(worker, "CHECKPOINT_SECONDS", 0)
    resumed, whole = (make_plan(tmp_path / name, model=define_model()) for name in "ab")
    run_worker(resumed, 4)
    with pytest.raises(ValueError, match=r"model\(2\) differs"):  # from the checkpoint
        run_worker(make_plan(tmp_path / "a", model=define_model(dropout=0.5)))
    run_worker(whole)
    assert [step for _, step in run_worker(resumed)][:3] == [5, 6, 1]
    assert op.report(tmp_path / "a").rows == op.report(tmp_path / "b").rows
    with pytest.raises(ValueError, match=r"model\(2\) differs"):  # from the records
        make_plan(tmp_path / "a", model=define_model(activation=nn.Tanh))
    with pytest.raises(ValueError, match="model is build_model, not None"):
        make_plan(tmp_path / "a")


SHARED_MODULE = define_model()(1)


@pytest.mark.parametrize(
    "model",
    [
        3,
        SHARED_MODULE,
        lambda: SHARED_MODULE,
        lambda width: SHARED_MODULE,
        lambda width: None,
        lambda width: nn.Linear(5, 4),
        lambda width: nn.Sequential(nn.Flatten(), nn.LazyLinear(7)),
    ],
)
def test_an_invalid_model_is_rejected_before_any_write(images, tmp_path, model):
    with pytest.raises(ValueError, match="model"):
        op.sweep(tmp_path, data=images, model=model, widths=[1])
    assert not any(tmp_path.iterdir())


def test_a_local_function_trains_in_worker_processes(images, tmp_path):
    options = {"widths": [4], "branches": [1], "pairs": 1, "epochs": 20, "learning_rate": 0.01}
    report = op.sweep(
        tmp_path, data=images, model=define_model(), save_weights=True, progress=False, **options
    )
    assert report.rows[0]["accuracy"] > 0.9
    assert isinstance(report.load_network(4, 1, 0).branches[0][3], nn.Dropout)
    with pytest.raises(ValueError, match="model=build_model"):
        op.report(tmp_path).load_network(4, 1, 0)


def test_the_command_imports_a_model_from_the_current_directory(
    in_process, tmp_path, monkeypatch, capsys
):
    source = (
        "from torch import nn\ndef build(k): return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))"
    )
    (tmp_path / "my_networks.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("unused")  # restores sys.path afterwards
    arguments = "--widths 1 --branches 1 --pairs 1 --replicates 2 --model my_networks:build"
    assert run_command(["sweep", "--preset=smoke", "--out=out", *arguments.split()]) == 0
    capsys.readouterr()
    assert run_command(["report", "out", "--json"]) == 0
    [row] = json.loads(capsys.readouterr().out)
    assert row["parameters"] == 650
    assert 0 < row["same_sample_variance"] < row["variance"]


def test_the_default_weight_decay_learns_from_48_images(run_worker, make_plan, tmp_path):
    digits = load_digits()
    data = digits.train[:48], digits.train_labels[:48], digits.test, digits.test_labels
    options = {"n": 24, "epochs": 60, "batch_size": 128, "augment": False, "branches": [1]}
    run_worker(make_plan(tmp_path, data=data, widths=[8], **options))
    assert op.report(tmp_path).rows[0]["accuracy"] > 0.35
