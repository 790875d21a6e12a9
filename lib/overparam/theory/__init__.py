"""The paper's bounds and the exact risks, on numpy and scipy alone.

Each file states one result of the book and computes it in the book's letters: the public function
first, and what only it needs below. `_numerics` has the sums, quadrature rules and root finders.
"""

from typing import TYPE_CHECKING

from overparam.theory.bounds import double_descent as double_descent
from overparam.theory.bounds import risk_bound as risk_bound
from overparam.theory.bounds import stieltjes as stieltjes
from overparam.theory.bounds import variance_bound as variance_bound
from overparam.theory.density import SpectralDensity as SpectralDensity
from overparam.theory.density import spectral_density as spectral_density
from overparam.theory.ensembles import EnsembleRisk as EnsembleRisk
from overparam.theory.ensembles import bagging_risk as bagging_risk
from overparam.theory.ensembles import random_features_risk as random_features_risk
from overparam.theory.logistic import LogisticRisk as LogisticRisk
from overparam.theory.logistic import logistic_risk as logistic_risk
from overparam.theory.logistic import separability_threshold as separability_threshold
from overparam.theory.noise import Noise as Noise
from overparam.theory.ridge import RidgeRisk as RidgeRisk
from overparam.theory.ridge import ridge_risk as ridge_risk
from overparam.theory.robust import RobustRisk as RobustRisk
from overparam.theory.robust import robust_risk as robust_risk
from overparam.theory.scores import ScoreLaw as ScoreLaw
from overparam.theory.scores import score_law as score_law
from overparam.theory.spectrum import Spectrum as Spectrum
from overparam.theory.tuning import optimal_tau as optimal_tau

if not TYPE_CHECKING:  # a type checker cannot evaluate this list, and reads the imports instead
    __all__ = [name for name, value in globals().items() if callable(value)]
