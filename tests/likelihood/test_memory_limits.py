"""Under a memory limit, a request that cannot fit raises before it allocates."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, resource, sys
import numpy as np, psutil, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
import overparam as op
from overparam import likelihood as lk

def create_regression(*layers):
    return op.Regression(nn.Sequential(*layers), sigma=1)

def create_network(width):
    return create_regression(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))

torch.set_num_threads(1)
small, wide, view = lk.linear(10), lk.linear(10**4), np.broadcast_to(np.float32(1), (10**7, 10))
few, data, taus = wide.sample(3), (np.ones((10**5, 2)), np.ones(10**5)), np.arange(1, 10**4)
large = create_regression(nn.Linear(499, 400), nn.Tanh(), nn.Linear(400, 1))  # p = 200,401
many_outputs = create_regression(nn.Linear(2, 10**3))
convolutional = create_regression(nn.Conv1d(100, 400, 5), nn.Flatten(), nn.Linear(800, 1))
inputs, signals = lk.Inputs.normal(2), np.ones((500, 100, 6))
stream = DataLoader(TensorDataset(torch.ones(1, 10).expand(10**7, -1)), batch_size=8)
limit = psutil.Process().memory_info().vms + 500 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
outcomes = {}
for call in sys.argv[1:]:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        eval(call)
        message = "accepted"
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
    outcomes[call] = message, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3
print(json.dumps(outcomes))
"""
REJECTED = [
    "lk.linear(10**8)",
    "lk.m2(10**4)",
    "lk.tanh_units(10**7)",
    "lk.teacher_student(10, d=10**7)",
    "lk.Inputs.truncated(10**4, 10**4)",
    "lk.ensemble(lambda: nn.Linear(100, 100), 10**4)",
    "op.embed_in_resnet(op.Parallel(nn.Linear(10**4, 1) for _ in range(3)))",
    "wide.fisher",
    "small.sample(10**7)",
    "lk.sample(create_regression(nn.Linear(2, 10**4)), np.ones((3, 2)), n=10**4)",
    "op.fit(small.model, (view, view[:, 0]), tau=1)",
    "op.fit(wide.model, few, tau=taus)",
    "op.fit(op.Classification(nn.Linear(2, 10**3, bias=False)), data, tau=1)",
    "op.fit(many_outputs, (np.ones((200, 2)), np.ones((200, 10**3))), tau=taus)",
    "op.simulate_risk(small.model, stream, n=10, tau=1)",
    "op.simulate_risk(small.model, small.inputs, n=10**7, tau=1)",
    "op.simulate_risk(small.model, small.inputs, n=10, tau=1, repeats=10**8)",
    "op.simulate_risk(wide.model, wide.inputs, n=10, tau=taus)",
    "op.simulate_risk(create_network(2000), inputs, n=10**4, tau=1, linearised=True)",
    "op.predict_risk(create_network(2000), inputs, n=10)",
    "op.predict_risk(create_network(2000), data, n=10)",
    "op.error_terms(wide.model, few, tau=1)",
    "op.error_terms(create_network(200), data, tau=1)",
    "lk.cross_term(wide.model, few, tau=1)",
    "lk.cross_term(create_network(200), data, tau=1)",
    "lk.scores(create_network(200), data)",
    "lk.fisher_residual(wide.model, few)",
    "op.fit(create_network(2000), data, tau=1)",
    "op.curvature(create_network(2000), data, kind='hessian')",
    "op.curvature(create_network(2000), data, kind='fisher')",
    "op.curvature(convolutional, signals, kind='fisher')",
    "lk.curvature_matrix(wide.model, few, kind='empirical')",
    "op.check_assumptions(wide.model, few)",
    "lk.check_family([lk.linear(2), small, wide], gamma=2)",
    "lk.check_family([lk.linear(p) for p in (2, 4, 1000)], gamma=0.01)",
]
ACCEPTED = [
    "op.predict_risk(wide.model, wide.inputs, n=100)",
    "op.simulate_risk(wide.model, wide.inputs, n=20, tau=1, repeats=2)",
    "op.fit(many_outputs, (np.ones((200, 2)), np.ones((200, 10**3))), tau=1)",
    "lk.sample(create_network(2000), inputs, n=10**5)",
    "op.curvature(wide.model, few, kind='fisher')",
    "op.curvature(wide.model, few, kind='hessian')",
    "op.curvature(large, np.eye(500, 499), kind='fisher')",
    "op.predict_risk(large, np.eye(500, 499), n=100, linearised=True)",
]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS binds on Linux alone")


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-c", SCRIPT, *REJECTED, *ACCEPTED]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("call", REJECTED)
def test_an_oversized_request_raises_before_it_allocates(call, outcomes):
    message, megabytes = outcomes[call]
    assert message.startswith("ValueError")
    assert "GB of memory" in message
    assert megabytes < 50


@pytest.mark.parametrize("call", ACCEPTED)
def test_a_request_without_a_square_matrix_succeeds(call, outcomes):
    assert outcomes[call][0] == "accepted"
