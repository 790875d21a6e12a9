"""Training from graphs follows ordinary training. Without a GPU, a mock replays them."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from devices import DEVICES
from overparam.experiment._jobs import storage
from overparam.experiment._training import compilation, cuda, trainer
from overparam.experiment._training.hardware import Backend
from overparam.experiment.settings import PairKey, Settings

# Batches of 16, 16 and 8, and enough of them at the first two rates to capture both sizes.
SETTINGS = Settings(n=40, epochs=10, batch_size=16, augment=True, learning_rate=0.002)


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations on the same tensors, with no Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a value is read back"
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, (args, kwargs or {}), result))
        return result

    @torch.no_grad()
    def replay(self):
        fresh = {}
        for operation, given, result in self.operations:
            args, kwargs = tree_map(lambda each: fresh.get(id(each), each), given)
            new = tree_leaves(operation(*args, **kwargs))
            fresh.update(zip(map(id, tree_leaves(result)), new, strict=True))


def mock_cuda_graphs(monkeypatch, state):
    @contextmanager
    def capture(tape, stream):
        before = {key: value.clone() for key, value in state().items()}
        with tape:
            yield
        for key, value in state().items():  # a real capture computes nothing
            value.data.copy_(before[key])

    monkeypatch.setattr(trainer, "wrap_in_graph", cuda.GraphedStep)
    monkeypatch.setattr(cuda, "_get_stream", Mock())
    fakes = {"device": nullcontext, "stream": nullcontext, "current_stream": Mock()}
    for name, fake in {**fakes, "CUDAGraph": RecordedGraph, "graph": capture}.items():
        monkeypatch.setattr(torch.cuda, name, fake)


@pytest.mark.parametrize("device", DEVICES)
def test_replayed_and_resumed_steps_follow_ordinary_ones(images, device, monkeypatch, tmp_path):
    def create_trainer(device_name):
        job = trainer.Job((PairKey(2, 2, 0),), stack_size=2, padded_width=2)
        return trainer.Trainer(
            images, SETTINGS, job, Backend(torch.device(device_name), "float64"), None
        )

    ordinary, first, second = create_trainer("cpu"), create_trainer(device), create_trainer(device)
    list(ordinary.run_steps())
    if device == "cpu":
        mock_cuda_graphs(monkeypatch, lambda: running.get_state())
    monkeypatch.setattr(torch.cuda, "graph", captures := Mock(wraps=torch.cuda.graph))

    running = first
    list(islice(first.run_steps(), 25))
    assert captures.call_count == 4  # two sizes at two rates
    storage.write_tensors(tmp_path / "saved", first.get_state(), {})
    for name, saved in storage.read_tensors(tmp_path / "saved").items():
        second.get_state()[name].copy_(saved)
    running = second
    assert list(second.run_steps()) == [26, 27, 28, 29, 30]
    close = {"rtol": 1e-7, "atol": 1e-7, "check_device": False}
    torch.testing.assert_close(second.get_state(), ordinary.get_state(), **close)
    torch.testing.assert_close(
        second.compute_test_logits(), ordinary.compute_test_logits(), **close
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_bfloat16_graphs_on_several_streams_follow_float64(images, compiled, device, monkeypatch):
    """What a sweep really runs, padding included. A small rate keeps rounding from growing."""
    settings, keys = replace(SETTINGS, learning_rate=1e-5, momentum=0.5), [PairKey(3, 2, 0)]

    def create_trainer(device_name, precision):
        job = trainer.Job(tuple(keys), stack_size=2, padded_width=4)
        return trainer.Trainer(
            images, settings, job, Backend(torch.device(device_name), precision), None
        )

    def collect_statistics(run):
        """The losses, the statistics, and the gradient of the heads and of every layer."""
        state = {key: value.flatten().double().cpu() for key, value in run.get_state().items()}
        heads = [momentum.flatten().cpu() for momentum in run.momenta if momentum.ndim == 3]
        return [
            state["loss"].clone(),
            torch.cat([value for key, value in state.items() if "running_mean" in key]),
            torch.cat(heads),
            torch.cat([value for key, value in state.items() if "momentum" in key]),
        ]

    exact, fast = create_trainer("cpu", "float64"), create_trainer(device, "bfloat16")
    expected = [collect_statistics(exact) for _ in islice(exact.run_steps(), 12)]
    graphs = device == "cuda" or not compiled  # the mock cannot tape compiled code
    if not graphs:  # traces both passes, and leaves out the slow making of kernels
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    elif device == "cpu":
        mock_cuda_graphs(monkeypatch, fast.get_state)
    monkeypatch.setattr(torch.cuda, "graph", captures := Mock(wraps=torch.cuda.graph))
    for step, _ in zip(expected, fast.run_steps(compiled=compiled), strict=False):
        for true, actual, tolerance in zip(
            step, collect_statistics(fast), (0.02, 0.02, 0.08, 0.6), strict=True
        ):
            assert (actual - true).norm() < tolerance * true.norm()
    assert (len(fast.module.stacks), captures.call_count) == (2, 2 * graphs)


def test_only_long_jobs_on_a_gpu_with_a_compiler_are_compiled(monkeypatch):
    gpu, count = torch.device("cuda"), compilation.BREAK_EVEN
    monkeypatch.setattr(compilation, "can_compile", compilation.can_compile.__wrapped__)
    monkeypatch.setattr(torch, "ones", Mock())
    monkeypatch.setattr(torch, "compile", compile := Mock())
    assert compilation.should_compile(count, gpu)
    assert not compilation.should_compile(count / 2, gpu)
    assert not compilation.should_compile(count, torch.device("cpu"))
    compile.return_value.side_effect = RuntimeError("Failed to find C compiler")
    assert not compilation.should_compile(count, gpu)


def test_a_disabled_compiler_is_detected_or_falls_back_to_eager():
    """TORCH_COMPILE_DISABLE=1 sets this flag. Whether `fullgraph` then raises depends on torch."""
    x = torch.tensor([-1.0, 1.0])
    with torch._dynamo.config.patch(disable=True):
        is_usable = compilation.can_compile.__wrapped__(torch.device("cpu"))
        try:
            works = torch.equal(compilation.call_compiled(torch.nn.Tanh(), x), x.tanh())
        except RuntimeError:
            works = False
    assert is_usable == works


class MockStream:
    """A stream that tracks the operations that are ordered before its next one."""

    def __init__(self):
        self.predecessors = set()

    def wait_stream(self, other):
        self.predecessors |= other.predecessors


def test_calls_on_streams_follow_their_input_and_precede_their_consumer(monkeypatch):
    streams, predecessors = [main := MockStream()], {}
    main.predecessors.add("input")

    @contextmanager
    def use_stream(stream):
        streams.append(stream)
        yield
        streams.pop()

    def run_operation(index):
        predecessors[index] = set(streams[-1].predecessors)
        streams[-1].predecessors.add(index)
        return index

    monkeypatch.setattr(cuda, "_get_stream", cache(lambda device, index: MockStream()))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: streams[-1])
    monkeypatch.setattr(torch.cuda, "stream", use_stream)
    indices = list(range(cuda.STREAM_COUNT + 2))
    calls = [partial(run_operation, index) for index in indices]
    assert cuda.run_on_streams(calls, torch.device("cuda")) == indices
    assert all(predecessors[index] == {"input"} for index in range(cuda.STREAM_COUNT))
    assert main.predecessors == {"input", *indices}
