"""`curvature`, `estimate_spectrum` and `check_assumptions` against baselines.

`curvature`: every implementation gives all p eigenvalues of the exact Fisher matrix, in float64,
from the smaller of that matrix and the Gram matrix. nngeometry and curvlinops get K − 1 whitened
outputs for K classes, in the fastest of the batch sizes tried. nngeometry runs by its Gram routine,
by its Jacobian and one symmetric product, or by both where they are close; its dense p × p routine
was slower than either. All end in the same LAPACK eigensolver.

`estimate_spectrum`: a float32 ResNet-18 of width 4, with two probes. curvlinops runs its Lanczos
iteration on its Gauss–Newton operator for the same number of probes and steps, which it cannot
choose itself. It neither reorthogonalises nor has a Gauss–Radau rule, so it is less accurate at
that cost, and only the largest eigenvalues are compared.

`check_assumptions`: the model is a `Parallel` of p/10 tanh networks, with 2p samples. The baseline
forms dense derivatives with `torch.func`, all branches in one batch, and takes their eigenvalues.
It is told which observations to use, and leaves out Σα², whose dense form has p⁴ entries. Ours
makes the whole report each time. At p = 200 it is compared with the dense Σβ² alone.
Power iteration gives lower bounds and ν² is a Monte Carlo
mean, so the results must agree to 5%.
"""

from functools import partial
from unittest import mock

import numpy as np
import torch
from torch import nn

import overparam as op
from benchmarks.library import curvature_baselines as peers
from benchmarks.library.harness import Benchmark
from overparam import likelihood as lk
from overparam.likelihood.assumptions import operator_norms
from overparam.likelihood.matrices import lanczos


def create_mlp(features, width, outputs):
    hidden = nn.Linear(features, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(width, outputs)), (features,)


def create_cnn(side, channels, width, outputs):
    def create_stage(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)

    head = nn.Linear(2 * channels * (side // 4) ** 2, width), nn.ReLU(), nn.Linear(width, outputs)
    layers = *create_stage(1, channels), *create_stage(channels, 2 * channels), nn.Flatten(), *head
    return nn.Sequential(*layers), (1, side, side)


NETWORKS = {  # about 1,000, 20,000 and 200,000 parameters
    "MLP": [
        partial(create_mlp, 32, 20),
        partial(create_mlp, 100, 100),
        partial(create_mlp, 784, 200),
    ],
    "CNN": [
        partial(create_cnn, 8, 4, 20),
        partial(create_cnn, 28, 8, 24),
        partial(create_cnn, 28, 16, 128),
    ],
}


def create_spectrum_benchmark(name, build, outputs, n):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module, shape = build(outputs)
        module, x = module.double(), torch.randn(n, *shape, dtype=torch.float64)
    p, rank = peers.count_parameters(module), max(1, outputs - 1)

    def create_model():
        return op.Regression(module, sigma=1.0) if outputs == 1 else op.Classification(module)

    def run_ours():
        return op.curvature(create_model(), x, kind="fisher").eigenvalues

    forms = {}
    if n * rank < p and (name == "MLP" or outputs == 1 or p > 1e5):
        forms["Gram"] = None
    if p < 1e4 or (name == "CNN" and p < 1e5):
        forms["Jacobian"] = 50 if x[0].numel() > 100 else 500
    baselines = {
        f"nngeometry, {form}": partial(peers.run_nngeometry, module, x, form, batch)
        for form, batch in forms.items()
    }
    batch = max(1, (64 if p < 1e4 else 16 if name == "MLP" else 4) // rank)
    baselines["curvlinops"] = partial(peers.run_curvlinops, module, x, batch)

    return Benchmark(
        f"curvature, {name}, {'one output' if outputs == 1 else f'{outputs} classes'}",
        f"p={p:,}, n={n:,}",
        run_ours,
        baselines,
        references={"BackPACK": partial(peers.run_backpack, module, x)},
    )


def create_lanczos_benchmark(width, n):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        module, x = op.resnet18(width), torch.randn(n, 3, 32, 32)
        for _ in range(30):  # sets BatchNorm's statistics
            module(x[:32])
    module.eval()
    p = peers.count_parameters(module)

    def run_ours():
        options = {"gamma": p / 256, "tau": 0.002, "probes": 2, "tolerance": 0.25}
        return op.estimate_spectrum(op.Classification(module), x, kind="fisher", **options)

    with mock.patch.object(lanczos, "_compute_rules", wraps=lanczos._compute_rules) as spy:
        run_ours()
    return Benchmark(
        "estimate_spectrum, ResNet-18",
        f"p={p:,}, n={n:,}, {2 * spy.call_count} products",
        run_ours,
        {"curvlinops": partial(peers.run_curvlinops_lanczos, module, x, 2, spy.call_count)},
        compute_error=lambda ours, theirs: abs(ours.support[1] / theirs.support[1] - 1),
        tolerance=1e-3,
    )


def create_branch():
    return nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.Linear(2, 1, bias=False)).double()


def record_search_points(call, kappa_count):
    """Return the (θ, x, y) at which `call` searches for β, and the (x, y) for ν² and for κ.

    The search for κ comes last, at three responses for each input: `kappa_count` in all.
    """

    def spy_on(name):
        return mock.patch.object(operator_norms, name, wraps=getattr(operator_norms, name))

    def concatenate_columns(parts):
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    with spy_on("_compute_batch_norms") as taylor, spy_on("create_residual_product") as residual:
        call()
    points = [call.args[1:4] for call in taylor.call_args_list]
    points = [(theta.expand(len(x), -1), x, y) for theta, x, y in points]
    for_both = concatenate_columns(call.args[1:3] for call in residual.call_args_list)
    for_nu2, for_kappa = zip(*(z.tensor_split([-kappa_count]) for z in for_both), strict=True)
    return concatenate_columns(points), for_nu2, for_kappa


def create_assumptions_benchmark(p):
    module = lk.ensemble(create_branch, p // 10)
    model = op.Regression(module, sigma=1.0, bound=1.0)
    data = lk.sample(model, lk.Inputs.truncated(3), n=2 * p)

    def run_ours():
        report = op.check_assumptions(op.Regression(module, sigma=1.0, bound=1.0), data)
        return np.array([report.beta2.value, report.kappa.value, report.nu2.value])

    if p > 200:  # the third derivative alone would take 64 GB
        return Benchmark("check_assumptions", f"p={p:,}", run_ours)
    density, theta = peers.create_log_density(create_branch(), p // 10), model.truth()
    points, for_nu2, for_kappa = record_search_points(run_ours, 3 * len(data[0]))

    def compute_beta2():
        return [peers.compute_beta2(density, *points)]

    def compute_all():
        kappa = peers.compute_kappa(density, theta, *for_kappa)
        return [*compute_beta2(), kappa, peers.compute_nu2(density, theta, *for_nu2)]

    references, baselines = {"dense Σβ², κ and ν²": compute_all}, {"dense Σβ² alone": compute_beta2}
    return Benchmark(
        "check_assumptions",
        f"p={p:,}",
        run_ours,
        baselines,
        references,
        compute_error=lambda ours, theirs: float(abs(ours[: len(theirs)] / theirs - 1).max()),
        tolerance=0.05,
    )


def generate_benchmarks():
    for name, builds in NETWORKS.items():
        for outputs, n in ((1, 500), (10, 100)):
            yield create_spectrum_benchmark(name, builds[0], outputs, 10 * n)
            for build in builds[1:]:
                if (name, outputs, build) == ("MLP", 1, builds[1]):
                    continue  # ours and the fastest peer both take under 20 ms
                yield create_spectrum_benchmark(name, build, outputs, n)
    yield create_lanczos_benchmark(4, 64)
    yield create_assumptions_benchmark(200)
    yield create_assumptions_benchmark(2000)
