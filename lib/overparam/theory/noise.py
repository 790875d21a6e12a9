"""Noise distributions, each written as a mixture of centred normal distributions.

The exact risks need the distribution of the noise plus an independent normal error. That is the
same mixture with larger variances, which saves one dimension of every integral.
"""

from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, as_array, as_float, as_grid
from overparam.display import Result
from overparam.theory._numerics import quadrature
from overparam.theory.spectrum import as_weights

MAX_COMPONENTS = 1000
SCALE_LIMITS: dict[str, Any] = {"at_least": 1e-30, "at_most": 1e30}


class Noise(Result, init=False, eq=False):
    """The distribution Σₖ wₖ N(0, σₖ²) of the noise ε in y = xᵀθ* + ε (chapter 10).

    `Noise([1, 10], [9, 1])` is normal noise in which one observation in ten is an outlier. The
    other constructors give continuous mixtures, whose components are a quadrature rule.

    Parameters
    ----------
    sigmas : array_like
        Up to 1,000 standard deviations σₖ.
    weights : array_like, optional
        How often each occurs, in any units. They are equal by default.

    Attributes
    ----------
    variance : float
        The variance of ε, which may be infinite.
    information : float
        E (log f)′², for the density f of ε. A regression has F = information × Cov(x).
    variances, weights : ndarray
        The σₖ², and the wₖ, which sum to one.

    Examples
    --------
    >>> round(Noise([1, 10], [9, 1]).variance, 6), round(Noise(2).information, 6)
    (10.9, 0.25)
    """

    variance: float
    information: float
    variances: Array = field(repr=False)
    weights: Array = field(repr=False)

    def __init__(self, sigmas: ArrayLike, weights: ArrayLike | None = None) -> None:
        sigmas = as_array("sigmas", sigmas, max_size=MAX_COMPONENTS, **SCALE_LIMITS)
        w = np.ones(sigmas.size) if weights is None else as_weights(weights, sigmas.size)
        variances, w = sigmas.ravel()[w > 0] ** 2, w[w > 0] / w.sum()
        information = quadrature.compute_information(variances, w)
        self._set_fields(1, variances, w, w @ variances, information)

    def _set_fields(self, scale: float, *fields: Any) -> Self:
        """Describe ε/scale by its `variances`, `weights`, `variance` and `information`."""
        square = as_float("scale", scale, **SCALE_LIMITS) ** 2
        variances, weights, variance, information = fields
        vars(self).update(variances=square * variances, weights=weights.copy())
        vars(self).update(variance=float(square * variance), information=information / square)
        return self

    @classmethod
    def normal(cls, scale: float = 1.0) -> Self:
        """Take ε/scale standard normal (chapter 10).

        Parameters
        ----------
        scale : float, default 1
            The standard deviation.

        Returns
        -------
        Noise
            That distribution.

        Examples
        --------
        >>> Noise.normal(3).variance
        9.0
        """
        return object.__new__(cls)._set_fields(scale, np.ones(1), np.ones(1), 1, 1)

    @classmethod
    def logistic(cls, scale: float = 1.0) -> Self:
        """Take ε/scale with the sigmoid as its distribution function (chapter 10).

        Parameters
        ----------
        scale : float, default 1
            The variance is π²/3 times its square.

        Returns
        -------
        Noise
            That distribution.

        Examples
        --------
        >>> round(Noise.logistic().information, 6)
        0.333333
        """
        variances, weights = quadrature.create_logistic_mixture()
        return object.__new__(cls)._set_fields(scale, variances, weights, np.pi**2 / 3, 1 / 3)

    @classmethod
    def laplace(cls, scale: float = 1.0) -> Self:
        """Take ε/scale with density exp(−|ε|)/2, a normal of exponential variance (chapter 10).

        Parameters
        ----------
        scale : float, default 1
            The mean of |ε|.

        Returns
        -------
        Noise
            That distribution.

        Examples
        --------
        >>> Noise.laplace().variance
        2.0
        """
        nodes, weights = quadrature.create_gamma_rule(1)
        return object.__new__(cls)._set_fields(scale, 2 * nodes, weights, 2, 1)

    @classmethod
    def student(cls, df: float, scale: float = 1.0) -> Self:
        """Take ε/scale from Student's t, which at df=1 is Cauchy's distribution (chapter 10).

        Parameters
        ----------
        df : float
            The degrees of freedom, at least 1. The variance is infinite up to 2.
        scale : float, default 1
            The factor that multiplies the standard distribution.

        Returns
        -------
        Noise
            That distribution.

        Examples
        --------
        >>> Noise.student(1).variance, Noise.student(1).information
        (inf, 0.5)
        """
        df = as_float("df", df, at_least=1, at_most=1e6)
        nodes, weights = quadrature.create_gamma_rule(df / 2)
        variance, information = df / (df - 2) if df > 2 else np.inf, (df + 1) / (df + 3)
        return object.__new__(cls)._set_fields(scale, 1 / nodes, weights, variance, information)


def as_variance(noise: Any) -> Array:
    """Return the variance of `noise`, which is a variance or a `Noise`."""
    return as_grid("noise", noise.variance if isinstance(noise, Noise) else noise, at_least=0)
