"""Likelihood models in torch: fitting, curvature, error terms, assumptions and simulation."""

from overparam import _needs_extra

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(_needs_extra(__name__, error)) from error

from overparam.estimation import EstimatedRisk as EstimatedRisk
from overparam.estimation import LearningCurve as LearningCurve
from overparam.estimation import estimate_risk as estimate_risk
from overparam.likelihood._inputs.distributions import Inputs as Inputs
from overparam.likelihood.assumptions.quantities import Assumptions as Assumptions
from overparam.likelihood.assumptions.quantities import Quantity as Quantity
from overparam.likelihood.assumptions.quantities import check_assumptions as check_assumptions
from overparam.likelihood.assumptions.trends import Family as Family
from overparam.likelihood.assumptions.trends import Trend as Trend
from overparam.likelihood.assumptions.trends import check_family as check_family
from overparam.likelihood.error_decomposition import ErrorTerms as ErrorTerms
from overparam.likelihood.error_decomposition import cross_term as cross_term
from overparam.likelihood.error_decomposition import error_terms as error_terms
from overparam.likelihood.fitting import Fit as Fit
from overparam.likelihood.fitting import fit as fit
from overparam.likelihood.matrices.exact import curvature as curvature
from overparam.likelihood.matrices.exact import curvature_matrix as curvature_matrix
from overparam.likelihood.matrices.exact import fisher_residual as fisher_residual
from overparam.likelihood.matrices.exact import scores as scores
from overparam.likelihood.matrices.lanczos import estimate_spectrum as estimate_spectrum
from overparam.likelihood.models import Classification as Classification
from overparam.likelihood.models import Likelihood as Likelihood
from overparam.likelihood.models import Regression as Regression
from overparam.likelihood.models.resnet import ResNet as ResNet
from overparam.likelihood.models.resnet import embed_in_resnet as embed_in_resnet
from overparam.likelihood.problems import Additive as Additive
from overparam.likelihood.problems import Problem as Problem
from overparam.likelihood.problems import ensemble as ensemble
from overparam.likelihood.problems import linear as linear
from overparam.likelihood.problems import logistic as logistic
from overparam.likelihood.problems import m1 as m1
from overparam.likelihood.problems import m2 as m2
from overparam.likelihood.problems import tanh_units as tanh_units
from overparam.likelihood.problems import teacher_student as teacher_student
from overparam.likelihood.risk.prediction import PredictedRisk as PredictedRisk
from overparam.likelihood.risk.prediction import predict_risk as predict_risk
from overparam.likelihood.risk.simulation import SimulatedRisk as SimulatedRisk
from overparam.likelihood.risk.simulation import simulate_risk as simulate_risk
from overparam.likelihood.sampling import sample as sample
