"""Packed training against plain torch.nn networks trained one at a time, in float64."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

import overparam as op
from devices import DEVICES
from overparam.experiment._training.batches import Batches
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.networks import create_networks
from overparam.experiment._training.trainer import Job, Trainer
from overparam.experiment.settings import PairKey, Settings

# Batches of 16, 16 and 8. Six steps pass through all three learning rates.
SETTINGS = Settings(n=40, epochs=2, batch_size=16, augment=True, learning_rate=0.02)
RATES = [0.02, 0.02, 0.02, 0.002, 0.002, 0.0002]
CPU = torch.device("cpu")


def create_trainer(images, keys, stack_size, device=CPU, precision="float64", padded_width=None):
    job = Job(tuple(keys), stack_size, padded_width or keys[0].width)
    return Trainer(images, SETTINGS, job, Backend(torch.device(device), precision), None)


def run_plain_steps(network, images, pair, half):
    optimiser = torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=5e-4)
    batches = Batches(images, SETTINGS, [pair], Backend(CPU, "float64")).iterate_training()
    for rate, (x, y) in zip(RATES, batches, strict=True):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        logits = network(x[:, :, :, half].permute(0, 3, 1, 2).contiguous())
        functional.cross_entropy(logits, y[:, half]).backward()
        optimiser.step()
        yield


def concatenate_state(modules, keys):
    states = [module.state_dict() for module in modules]
    return torch.cat([state[key].flatten().cpu() for key in keys for state in states])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("keys", "stack_size"),
    [
        ([PairKey(1, 3, 0), PairKey(1, 1, 0), PairKey(1, 1, 2)], 32),  # depthwise, and two splits
        ([PairKey(2, 3, 1), PairKey(2, 1, 1)], 5),  # a network's branches lie in two stacks
        ([PairKey(3, 1, 0)], 1),  # nothing stacked
    ],
)
def test_follows_separately_trained_networks_step_for_step(images, keys, stack_size, device):
    trainer = create_trainer(images, keys, stack_size, device)
    networks, runs = [], []
    for key in keys:
        for half, network in enumerate(create_networks(images, SETTINGS, key)):
            networks.append(network.double())
            runs.append(run_plain_steps(network, images, key.pair, half))
    branches = [branch for network in networks for branch in network.branches]
    names = [name for name in branches[0].state_dict() if "num_batches" not in name]
    assert any("running_var" in name for name in names)

    for _ in zip(trainer.run_steps(), *runs, strict=True):
        packed = concatenate_state(trainer.module.stacks, names)
        plain = concatenate_state(branches, names)
        torch.testing.assert_close(packed, plain, rtol=1e-9, atol=1e-9)

    test = (torch.tensor(images.test) - torch.tensor(images.mean)) / torch.tensor(images.std)
    expected = torch.stack([network.eval()(test.permute(0, 3, 1, 2)) for network in networks])
    torch.testing.assert_close(trainer.compute_test_logits(), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", [None, lambda width: op.resnet18(width, classes=4)])
def test_exported_replicates_are_the_separately_trained_networks(images, model, device):
    settings, key = replace(SETTINGS, replicates=2), PairKey(3, 2, 1)
    job = Job((key,), stack_size=3, padded_width=4)
    trainer = Trainer(images, settings, job, Backend(torch.device(device), "float64"), model)
    list(trainer.run_steps())
    networks = create_networks(images, settings, key)
    for index, actual in enumerate(trainer.export_networks()):
        list(run_plain_steps(expected := networks[index].double(), images, key.pair, index % 2))
        options = {"rtol": 1e-6, "atol": 1e-6, "check_dtype": False, "check_device": False}
        torch.testing.assert_close(actual.state_dict(), expected.state_dict(), **options)
    assert index == 3


def test_a_network_does_not_depend_on_its_pack_members(images):
    key = PairKey(2, 3, 1)
    alone = create_trainer(images, [key], 1)
    together = create_trainer(images, [PairKey(2, 1, 0), key, PairKey(2, 2, 4)], 16)
    assert list(alone.run_steps()) == list(together.run_steps()) == [1, 2, 3, 4, 5, 6]
    torch.testing.assert_close(
        together.compute_test_logits()[2:4], alone.compute_test_logits(), rtol=0, atol=1e-9
    )
    torch.testing.assert_close(together.epoch_loss[2:4], alone.epoch_loss, rtol=0, atol=1e-9)


@pytest.mark.parametrize("device", DEVICES)
def test_padding_with_zeros_changes_no_network(images, device):
    plain, padded = (
        create_trainer(images, [PairKey(3, 2, 0)], 4, device, padded_width=width)
        for width in (3, 4)
    )
    assert list(plain.run_steps()) == list(padded.run_steps())
    assert len(padded.weights[0]) == 16
    assert [w.count_nonzero() for w in padded.weights] == [w.numel() for w in plain.weights]
    torch.testing.assert_close(
        padded.compute_test_logits(), plain.compute_test_logits(), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("width", "branches"), [(1, 8), (2, 1), (3, 2), (4, 2), (16, 1)])
@pytest.mark.parametrize(("precision", "error"), [("float32", 0.02), ("bfloat16", 0.6)])
def test_faster_kernels_take_the_float64_step(images, width, branches, precision, error, device):
    """float64 has kernels of its own, so the ones that sweeps use are compared with them."""
    moves, statistics, logits = [], [], []
    for name in ("float64", precision):
        trainer = create_trainer(images, [PairKey(width, branches, 0)], 2 * branches, device, name)
        next(trainer.run_steps())
        moves.append(torch.cat([momentum.flatten().double() for momentum in trainer.momenta]))
        buffers = trainer.module.named_buffers()
        statistics.append(torch.cat([value for key, value in buffers if "running" in key]))
        logits.append(trainer.compute_test_logits())
    has_blocked_layout = Backend(trainer.device, precision).has_blocked_layout
    assert trainer.module.is_blocked == [has_blocked_layout and width not in (2, 3)]
    assert trainer.weights[0].dtype == logits[1].dtype == torch.float32
    rounding = 100 * torch.finfo(torch.float32).eps if precision == "float32" else 0.005
    for (exact, fast), tolerance in [(moves, error), (statistics, rounding), (logits, error / 10)]:
        assert (fast - exact).norm() < tolerance * exact.norm()


def test_the_kernels_of_a_processor_without_avx512_do_so_too():
    """Most laptops have no more than AVX2. The setting is read once, so it needs a new process."""
    test = f"{__file__}::test_faster_kernels_take_the_float64_step"
    command = [sys.executable, "-m", "pytest", "-q", test, "-k", "on_cpu"]
    limited = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, env=limited, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_initial_weights_differ_by_network_and_leave_the_global_generator_alone(images):
    before = torch.get_rng_state()
    keys = [PairKey(2, 3, 0), PairKey(2, 3, 1), PairKey(2, 1, 0)]
    networks = [net for key in keys for net in create_networks(images, SETTINGS, key)]
    firsts = {branch[0].weight[0, 0, 0, 0].item() for net in networks for branch in net.branches}
    assert len(firsts) == 14
    assert torch.equal(before, torch.get_rng_state())
