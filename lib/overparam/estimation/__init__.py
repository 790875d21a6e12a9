"""From a sample to a penalty and the loss on new data, with numpy, scipy and scikit-learn."""

from overparam.estimation.estimate import LogisticRegressionLOO as LogisticRegressionLOO
from overparam.estimation.estimate import PoissonRegressorLOO as PoissonRegressorLOO
from overparam.estimation.estimate import RidgeLOO as RidgeLOO
from overparam.estimation.estimate import estimate_risk as estimate_risk
from overparam.estimation.learning_curve import LearningCurve as LearningCurve
from overparam.estimation.result import EstimatedRisk as EstimatedRisk
from overparam.estimation.result import RiskComparison as RiskComparison
from overparam.estimation.result import compare_risks as compare_risks
