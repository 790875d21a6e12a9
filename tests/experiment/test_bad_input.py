"""Whatever a sweep is given, it is a valid plan or a ValueError that names the argument."""

from dataclasses import fields

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import overparam as op
from overparam.experiment import data
from overparam.experiment._jobs.runner import create_workers
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment.settings import Settings

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 5), st.integers(), st.floats(), st.text(max_size=3)
)
invalid_values = (
    scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.integers(), scalars, max_size=1)
)
NAMES = ["preset", "widths", "branches", "pairs", *(each.name for each in fields(Settings))]


@pytest.mark.parametrize("name", NAMES)
@seeded
@given(value=invalid_values)
def test_settings(images, tmp_path, name, value):
    try:
        plan = SweepPlan(tmp_path, data=images, **{"widths": [1], "pairs": 1, name: value})
    except ValueError as error:
        cause = str(error)
    else:
        cause = name
        assert plan.keys
        assert plan.settings.step_count >= 1
        assert 0 <= plan.settings.get_learning_rate(0) < np.inf
    assert name in cause
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out", "data", "device", "workers", "time_limit"])
@pytest.mark.parametrize("value", [-1, 2.5j, float("nan"), [1], {}, b"\0"])
def test_the_other_arguments(images, tmp_path, name, value):
    with pytest.raises(ValueError, match=name):
        op.sweep(**{"out": tmp_path, "data": images, "widths": [1], name: value})


@pytest.mark.parametrize("value", [None, 3, [1], "", "a\0b"])
def test_report_of_no_directory(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="directory"):
        op.report(value)


@pytest.mark.parametrize("name", ["width", "classes", "channels"])
@seeded
@given(value=invalid_values)
def test_resnet18(name, value):
    try:
        with torch.device("meta"):
            network = op.resnet18(**{"width": 1, name: value})
    except ValueError as error:
        cause = str(error)
    else:
        cause = name
        sizes = network[0].out_channels, network[-1].out_features, network[0].in_channels
        assert dict(zip(["width", "classes", "channels"], sizes, strict=True))[name] == value
        assert sum(weight.numel() for weight in network.parameters()) < 2**31
    assert name in cause


@settings(seeded, max_examples=150)
@given(
    pixels=arrays.arrays(
        st.sampled_from([np.uint8, np.int64, np.float16, np.float64, bool]),
        arrays.array_shapes(min_dims=2, max_dims=4, min_side=0, max_side=5).map(lambda s: (4, *s)),
    )
)
@pytest.mark.filterwarnings("error")
def test_images_are_rejected_or_standardise_to_finite_numbers(pixels):
    try:
        images = data.from_arrays(pixels, [0, 1, 0, 1], pixels, [1, 0, 0, 1])
    except ValueError as error:
        cause = str(error)
    else:
        cause = "train"
        mean, std = images.mean.astype(np.float32), images.std.astype(np.float32)
        assert np.isfinite((images.train - mean) / std).all()
    assert "train" in cause


def test_the_largest_grid_is_rejected_before_it_is_built(images, tmp_path):
    with pytest.raises(ValueError, match=r"pairs .* 100,000"):
        SweepPlan(tmp_path, data=images, widths=range(1, 513), branches=range(1, 1025), pairs=1000)
    with pytest.raises(ValueError, match=r"needs about .* GB"):
        create_workers(
            SweepPlan(tmp_path, data=images, widths=[512], branches=[1024], pairs=1), "cpu"
        )
