"""Presets, the order of a sweep, and the shape of packs on each kind of device."""

import pytest
import torch

from overparam.experiment._training import hardware
from overparam.experiment._training.networks import create_networks
from overparam.experiment._training.packing import Job, Pack, StackedConv
from overparam.experiment.settings import PRESETS, PairKey, Settings, create_grid


@pytest.mark.parametrize("name", ["cpu", "full", "gpu", "paper"])
def test_the_decay_keeps_the_papers_prior_unless_it_is_given(name):
    preset = PRESETS[name]
    assert preset.override_settings() == preset.settings
    assert preset.override_settings(n=8000).weight_decay == 12.5 / 8000
    assert preset.override_settings(n=8000, weight_decay=0).weight_decay == 0
    assert preset.override_settings(n=24).weight_decay == 5e-3
    assert PRESETS["smoke"].override_settings(n=100).weight_decay == 5e-4


def test_whole_curves_through_the_peak_come_before_wide_networks():
    order = [(key.width, key.pair) for key in create_grid([1, 16, 32, 64], [1], 2)]
    assert order == [(16, 0), (1, 0), (16, 1), (1, 1), (32, 0), (64, 0), (32, 1), (64, 1)]


def test_a_processor_pads_only_to_reach_the_blocked_layout(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "mock"})
    monkeypatch.setattr(hardware, "_uses_avx512", iter([True, False]).__next__)
    avx512, avx2 = (hardware.Backend(torch.device("cpu")) for _ in range(2))
    widths = [1, 2, 3, 4, 5, 6, 8, 12, 16, 24]
    assert [avx512.get_padded_width(width) for width in widths] == [1, 2, 4, 4, 5, 8, 8, 16, 16, 24]
    assert [avx512.get_stack_size(width) for width in (3, 6, 12)] == [4, 2, 1]
    assert avx512.get_padded_width(3, branches=2) == 3
    assert [avx2.get_padded_width(width) for width in widths] == widths


@pytest.mark.parametrize(("width", "branches"), [(1, 1), (1, 12), (2, 3), (3, 3), (6, 1), (17, 1)])
def test_on_a_gpu_every_group_has_a_multiple_of_8_channels(images, mock_gpu, width, branches):
    gpu = mock_gpu()
    channels = gpu.get_padded_width(width, 2 * branches)
    assert width <= channels < width + 8
    networks = create_networks(images, Settings(n=4, epochs=1), PairKey(channels, branches, 0))
    pack = Pack(networks, [0, 1], Job((), gpu.get_stack_size(width), channels), gpu)
    stem, *others = (layer for layer in pack.modules() if isinstance(layer, StackedConv))
    assert all(len(conv.weight) // conv.groups % 8 == 0 for conv in [stem, *others])
    assert all(conv.weight.shape[1] * conv.mask.shape[3] % 8 == 0 for conv in others)
