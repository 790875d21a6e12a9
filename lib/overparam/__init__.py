"""Double-descent theory for penalised likelihood models.

The theory needs numpy and scipy alone. Names that need scikit-learn or torch load on first use.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from overparam import theory
from overparam.bias_variance import bias_variance as bias_variance
from overparam.theory import *  # noqa: F403

if TYPE_CHECKING:  # for editors and type checkers, which cannot follow __getattr__
    from overparam.estimation import LogisticRegressionLOO as LogisticRegressionLOO
    from overparam.estimation import PoissonRegressorLOO as PoissonRegressorLOO
    from overparam.estimation import RidgeLOO as RidgeLOO
    from overparam.estimation import compare_risks as compare_risks
    from overparam.estimation import estimate_risk as estimate_risk
    from overparam.experiment.report import report as report
    from overparam.experiment.resnet import resnet18 as resnet18
    from overparam.experiment.sweep import sweep as sweep
    from overparam.likelihood import Classification as Classification
    from overparam.likelihood import Likelihood as Likelihood
    from overparam.likelihood import Regression as Regression
    from overparam.likelihood import check_assumptions as check_assumptions
    from overparam.likelihood import curvature as curvature
    from overparam.likelihood import embed_in_resnet as embed_in_resnet
    from overparam.likelihood import error_terms as error_terms
    from overparam.likelihood import estimate_spectrum as estimate_spectrum
    from overparam.likelihood import fit as fit
    from overparam.likelihood import predict_risk as predict_risk
    from overparam.likelihood import simulate_risk as simulate_risk
    from overparam.parallel import Parallel as Parallel

_LAZY_MODULES = ("estimation", "likelihood", "plots", "sliders")
_LAZY_NAMES = {
    "estimate_risk": "estimation",
    "compare_risks": "estimation",
    "RidgeLOO": "estimation",
    "PoissonRegressorLOO": "estimation",
    "LogisticRegressionLOO": "estimation",
    "Parallel": "parallel",
    "Likelihood": "likelihood",
    "Regression": "likelihood",
    "Classification": "likelihood",
    "fit": "likelihood",
    "curvature": "likelihood",
    "estimate_spectrum": "likelihood",
    "error_terms": "likelihood",
    "check_assumptions": "likelihood",
    "simulate_risk": "likelihood",
    "predict_risk": "likelihood",
    "embed_in_resnet": "likelihood",
    "resnet18": "experiment.resnet",
    "sweep": "experiment.sweep",
    "report": "experiment.report",
}

# `help` and `import *` fetch every name listed here, so without torch its names are left out.
__all__ = ["bias_variance", *theory.__all__]  # type: ignore[attr-defined]
__all__ += [key for key, path in _LAZY_NAMES.items() if path == "estimation" or find_spec("torch")]


def _needs_extra(feature: str, error: ModuleNotFoundError) -> str:
    return f'{feature} needs {error.name}: run pip install ".[torch]" in a clone of overparam'


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES and name not in _LAZY_MODULES:
        raise AttributeError(f"module 'overparam' has no attribute {name!r}")
    try:
        module = import_module(f"overparam.{_LAZY_NAMES.get(name, name)}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(_needs_extra(f"overparam.{name}", error)) from error
    return module if name in _LAZY_MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
