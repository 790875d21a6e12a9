"""The eigenvalues of a Fisher matrix, which are all that the theory knows of a model."""

import math
from dataclasses import field
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import EPS, Array, as_array, as_float, as_numpy, compute_rank_tolerance
from overparam.display import Result
from overparam.theory._numerics.measures import Semicircle, Uniform

MAX_EIGENVALUES = 50_000_000
ROUND_OFF_GAP = 100  # round-off lies this factor below the true values; a steep tail has no gap


class Spectrum(Result, init=False, eq=False):
    """The distribution Σⱼ wⱼ δ(sⱼ) of the eigenvalues sⱼ of a Fisher matrix F (chapter 3).

    The paper works with ξ, the distribution of λ = 1/s. To start from that, use the constructors
    whose names end in `inverse`. Every function that takes a spectrum also takes a plain list.

    Parameters
    ----------
    eigenvalues : array_like
        Up to 50 million values, in any order. Zeros are allowed. So are negative values, as a
        Hessian has them, but the risk functions raise ValueError for those.
    weights : array_like, optional
        How often each eigenvalue occurs, in any units. They are equal by default.
    exact : bool, default False
        Whether to take the values as they stand. By default they are read as an eigensolver's
        output, in which a zero comes back as round-off of either sign. Values below about 1e-14
        of the largest (4e-6 if the dtype is float32) then lose their sign, and become 0 if they lie
        a factor of 100 below all the others. A list cannot show whether such a value is small only
        through the units of a column: `curvature` decides that from the data.

    Attributes
    ----------
    eigenvalues : ndarray
        The sⱼ, in float64 and in the order given.
    weights : ndarray
        The wⱼ, which sum to one.
    law : object or None
        The continuous ξ, if there is one, for which the sⱼ and wⱼ are a quadrature rule.
    positive_share : Fraction
        rank F/p, exactly. Without a penalty the risk has its peak where γ is one over this.

    Examples
    --------
    >>> Spectrum([2.0, 0.5], weights=[1, 3]).weights
    array([0.25, 0.75])
    >>> Spectrum([1.0, 3e-17]).eigenvalues
    array([1., 0.])
    >>> Spectrum([1.0, 3e-17], exact=True).eigenvalues
    array([1.e+00, 3.e-17])
    """

    eigenvalues: Array
    weights: Array
    law: Uniform | Semicircle | None
    positive_share: Fraction = field(repr=False)

    def __init__(
        self, eigenvalues: ArrayLike, weights: ArrayLike | None = None, *, exact: bool = False
    ) -> None:
        array = as_numpy("eigenvalues", eigenvalues, MAX_EIGENVALUES)
        s = _as_vector("eigenvalues", array)
        s = s if exact else _remove_round_off(s, array.dtype)
        counts = None if weights is None else as_weights(weights, s.size)
        w = np.full(s.size, 1 / s.size) if counts is None else counts / counts.sum()
        s.flags.writeable = w.flags.writeable = False
        positive = _compute_exact_fraction(counts, s > 0)
        self.__dict__.update(eigenvalues=s, weights=w, law=None, positive_share=positive)

    @classmethod
    def of_inverse(cls, atoms: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Take ξ = Σⱼ wⱼ δ(λⱼ), from the eigenvalues λⱼ of F⁻¹ (chapter 3).

        Parameters
        ----------
        atoms : array_like
            The λⱼ, all positive.
        weights : array_like, optional
            How often each occurs, in any units. They are equal by default.

        Returns
        -------
        Spectrum
            The eigenvalues 1/λⱼ of F.

        Examples
        --------
        >>> Spectrum.of_inverse([0.1, 10]).eigenvalues
        array([10. ,  0.1])
        """
        return cls(1 / _as_vector("atoms", atoms, at_least=1e-300), weights, exact=True)

    @classmethod
    def uniform_inverse(cls, low: float, high: float) -> Self:
        """Take ξ uniform on an interval (chapter 3).

        Parameters
        ----------
        low, high : float
            The ends of the interval, with 0 < low < high.

        Returns
        -------
        Spectrum
            A quadrature rule for that distribution.

        Examples
        --------
        >>> Spectrum.uniform_inverse(1, 4).support
        (0.25, 1.0)
        """
        low = as_float("low", low, at_least=1e-50)
        high = as_float("high", high, above=low, at_most=1e50)
        return cls._from_distribution(Uniform(low, high))

    @classmethod
    def semicircle_inverse(cls, center: float) -> Self:
        """Take ξ semicircular, with radius 1 (chapter 3).

        Parameters
        ----------
        center : float
            The centre of the semicircle, greater than 1.

        Returns
        -------
        Spectrum
            A quadrature rule for that distribution.

        Examples
        --------
        >>> Spectrum.semicircle_inverse(3).support
        (0.25, 0.5)
        """
        center = as_float("center", center, above=1, at_most=1e50)
        return cls._from_distribution(Semicircle(center - 1, center + 1))

    @classmethod
    def _from_distribution(cls, distribution: Uniform | Semicircle) -> Self:
        spectrum = cls.of_inverse(*distribution.create_quadrature_rule())
        spectrum.__dict__["law"] = distribution
        return spectrum

    @property
    def support(self) -> tuple[float, float]:
        """The minimum and the maximum eigenvalue of F that carry weight (chapter 2).

        Examples
        --------
        >>> Spectrum([4.0, 1.0, 9.0], weights=[1, 1, 0]).support
        (1.0, 4.0)
        """
        if self.law is not None:
            return 1 / self.law.high, 1 / self.law.low
        values = self.eigenvalues[self.weights > 0]
        return float(values.min()), float(values.max())

    def _list_rows(self) -> list[tuple[str, Any]]:
        s, (low, high) = self.eigenvalues, self.support
        return [
            ("ξ", type(self.law).__name__.lower()) if self.law else ("eigenvalues", s.size),
            ("minimum", low),
            ("mean", self.weights @ s),
            ("maximum", high),
            ("fraction at zero", self.weights[s == 0].sum()),
        ]


def _as_vector(name: str, value: Any, at_least: float | None = None) -> Array:
    """Return a validated copy of a list, or of a scalar as a list of one."""
    array = as_array(name, value, at_least=at_least, max_size=MAX_EIGENVALUES)
    if array.ndim > 1:
        raise ValueError(f"{name} must be 1-dimensional; for a matrix, use numpy.linalg.eigvalsh")
    return array.flatten()


def as_weights(weights: Any, size: int) -> Array:
    """Return `size` validated weights, scaled by a power of two so that no sum can overflow."""
    array = _as_vector("weights", weights, at_least=0)
    if array.size != size or not array.any():
        raise ValueError(f"weights must give one number to each of {size} values, not all zero")
    return np.ldexp(array, -math.frexp(array.max())[1])


def _compute_exact_fraction(weights: Array | None, mask: np.ndarray) -> Fraction:
    """Return the fraction of the weight that `mask` selects, without rounding."""
    if weights is None or mask.all():
        return Fraction(int(np.count_nonzero(mask)), mask.size)
    return _sum_exactly(weights[mask]) / _sum_exactly(weights)


def _sum_exactly(terms: Array) -> Fraction:
    rounded = math.fsum(terms)
    return Fraction(rounded) + Fraction(math.fsum(np.append(terms, -rounded)))


def _remove_round_off(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return the `values` of an eigensolver that worked in `dtype`, with its round-off set to zero.

    Only magnitudes decide, since the sign of round-off is arbitrary. Of the values that are small
    enough to be round-off, those below a gap are zeros. The rest are the tail of the spectrum.
    """
    eps = float(np.finfo(np.float32).eps) if dtype.itemsize <= 4 else EPS
    low, high = values.min(), values.max()
    resolution = compute_rank_tolerance(values.size, eps) * max(-low, high)
    if dtype.kind != "f" or low >= resolution:
        return values
    magnitudes = abs(values)
    is_unresolved = magnitudes < resolution
    ascending = np.append(np.sort(magnitudes[is_unresolved]), magnitudes[~is_unresolved].min())
    threshold = ascending[:-1][ascending[:-1] < ascending[1:] / ROUND_OFF_GAP].max(initial=0)
    is_zero = magnitudes <= threshold
    # Ordinary numbers count as round-off only beside an enormous one, which a column's units may
    # have caused. Unless a negative one shows that they are round-off, the list is ambiguous.
    if threshold > eps ** (1 / 3) and values[is_zero].min() >= 0:
        raise ValueError(
            f"eigenvalues up to {threshold:g} may be real, or may be round-off beside {high:g}. "
            "Set to 0 those that are round-off, and pass Spectrum(eigenvalues, exact=True). "
            "curvature() distinguishes the two from the data, whatever the units of its columns"
        )
    return np.where(is_zero, 0.0, np.where(is_unresolved, magnitudes, values))
