"""Read x, y and the per-sample arguments in the forms that users have them."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Bunch

from overparam._checks import EPS, MAX_MAGNITUDE, Array, as_array, as_numpy
from overparam._memory import check_memory

RESPONSE_KEYS = ("y", "label", "labels", "target", "targets")
MAX_POINT_COUNT = 1000  # penalties, or sample sizes, in one call
TAU_LIMITS = 1e-100, 1e100  # of a positive, finite penalty, as in `fit`
DTYPE_EPSILONS = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
NUMERIC_KINDS = ("floating", "integer", "boolean", "mixed-integer-float", "decimal")
MAX_NUMERIC_CATEGORY_COUNT = 10  # more numerals than this in a string column are measurements
MAX_SPARSE_DENSITY = 0.02  # a one-hot encoding is kept sparse below this fraction of nonzeros


def split_pair(data: Any) -> tuple[Any, Any] | None:
    """Return the x and y of a pair, a `Bunch` or a dictionary with one input, or else None."""
    if isinstance(data, Bunch) and "data" in data:
        return data.data, data.get("target")
    if isinstance(data, Mapping) and len(data) == 2:
        x_key, y_key = sorted(data, key=RESPONSE_KEYS.__contains__)
        is_pair = y_key in RESPONSE_KEYS and x_key not in RESPONSE_KEYS
        return (data[x_key], data[y_key]) if is_pair else None
    return (data[0], data[1]) if isinstance(data, tuple | list) and len(data) == 2 else None


def check_indexes(**arguments: Any) -> None:
    """Raise if two pandas arguments have the same index labels in different orders."""
    indexes = {name: value.index for name, value in arguments.items() if hasattr(value, "iloc")}
    for name, index in indexes.items():
        first_name, first = next(iter(indexes.items()))
        if not index.equals(first) and set(index) == set(first):
            raise ValueError(
                f"the index of {name} is ordered differently from the index of {first_name}: pass"
                f" {name}.loc[{first_name}.index], or {name}.to_numpy() to pair them by position"
            )


def as_matrix(name: str, value: Any) -> Any:
    """Return finite numbers as a float64 matrix with a row for each sample. Sparse stays sparse."""
    if sparse.issparse(value):
        matrix = sparse.csr_array(value, copy=True)
        matrix.sum_duplicates()
        matrix.data = as_matrix(name, matrix.data)[:, 0] if matrix.nnz else np.zeros(0)
        return matrix
    array = np.atleast_1d(as_numpy(name, value))
    check_memory(name, array.shape)
    array = as_array(name, array, at_least=-MAX_MAGNITUDE, at_most=MAX_MAGNITUDE)
    if 0 < max(array.max(), -array.min()) < 1 / MAX_MAGNITUDE:
        raise ValueError(f"{name} is all below {1 / MAX_MAGNITUDE:g} in absolute value: rescale it")
    return array.reshape(len(array), -1)


def as_labels(name: str, value: Any) -> np.ndarray:
    """Return strings or finite numbers as an array."""
    kind = "f" if hasattr(value, "numel") else getattr(getattr(value, "dtype", None), "kind", "O")
    array = np.array([] if kind in "biuf" else value, object, ndmin=1)
    is_text = [isinstance(label, str | bytes) for label in array.flat]
    if not any(is_text):
        as_matrix(name, value)
        return np.atleast_1d(as_numpy(name, value))
    if not all(is_text):
        raise ValueError(f"{name} mixes string labels with numbers or missing values")
    return np.vectorize(os.fsdecode)(array)


def as_sample_values(name: str, value: Any, n: int, **limits: Any) -> Array:
    """Return one number for each of n samples, or ones if `value` is None."""
    values = np.ones(n) if value is None else as_array(name, value, ndim=1, **limits)
    if len(values) != n:
        raise ValueError(f"{name} has {len(values)} values, and data has {n} samples")
    return values


class InputEncoder:
    """Turns x into a matrix. A data frame's columns go by name, and categories become one-hot."""

    def __init__(self, x: Any) -> None:
        self.columns: Any = list(x.columns) if hasattr(x, "columns") else None
        self.transformer: Any = None
        if is_pandas_frame(x) and (categorical := find_categorical_columns(x)):
            if not x.columns.is_unique or len({*map(type, x.columns)}) > 1:
                raise ValueError(f"x must have unique column names of one type, not {self.columns}")
            one_hot = OneHotEncoder(handle_unknown="ignore"), categorical
            self.transformer = make_column_transformer(
                one_hot, remainder="passthrough", sparse_threshold=MAX_SPARSE_DENSITY
            ).fit(x)

    def select_columns(self, x: Any) -> Any:
        """Return a data frame's columns in the order of the training data, and other x as it is."""
        if self.columns is None or list(getattr(x, "columns", self.columns)) == self.columns:
            return x
        if missing := [name for name in self.columns if name not in x.columns]:
            raise ValueError(f"x lacks the columns {missing}, which the training data had")
        return x[self.columns]

    def encode(self, x: Any) -> Any:
        x = self.select_columns(x)
        if is_pandas_frame(x):
            find_categorical_columns(x)  # names a column with missing values
        elif self.transformer:
            raise ValueError("x must be a data frame, as in training: for one row, x.iloc[[index]]")
        elif getattr(x, "dtype", None) == np.dtype(object) and str in map(type, np.ravel(x)):
            raise ValueError("x holds strings: pass a data frame, whose string columns are encoded")
        try:
            x = self.transformer.transform(x) if self.transformer else x
        except TypeError as error:  # the encoder compares new values with its categories
            names = [self.columns[index] for index in self.transformer.transformers_[0][2]]
            raise ValueError(f"columns {names} of x must have their types in training") from error
        return as_matrix("x", x)


def is_pandas_frame(x: Any) -> bool:
    return hasattr(x, "iloc") and x.ndim == 2


def find_categorical_columns(x: Any) -> list[int]:
    """Return the positions of string and category columns, and reject dates and missing values."""
    import pandas  # x is one of its frames

    if x.empty:
        raise ValueError(f"x is empty: its shape is {x.shape}")
    positions = []
    for position, (name, column) in enumerate(x.items()):
        if column.isna().any():
            raise ValueError(f"column {name!r} of x has missing values (NaN): impute or drop them")
        kind = pandas.api.types.infer_dtype(column)
        if kind == "string":
            is_number = pandas.to_numeric(column.drop_duplicates(), errors="coerce").notna()
            if is_number.sum() > max(MAX_NUMERIC_CATEGORY_COUNT, len(is_number) / 2):
                raise ValueError(
                    f"column {name!r} of x holds numbers as strings: convert it with to_numeric and"
                    ' fill any missing values, or mark it with astype("category")'
                )
        if kind in ("string", "categorical"):
            positions.append(position)
        elif kind not in NUMERIC_KINDS:
            raise ValueError(f"column {name!r} of x holds {kind} values: convert it to numbers")
    return positions


def get_column_epsilon(x: Any) -> Array:
    """Return the machine epsilon of the dtype of x, or of each column of a data frame."""
    dtypes = x.dtypes if hasattr(x, "columns") else [getattr(x, "dtype", None)]
    names = [str(dtype).lower().removeprefix("torch.") for dtype in dtypes]
    return np.array([DTYPE_EPSILONS.get(name, EPS) for name in names])


def read_penalties(tau: Any, max_size: int = MAX_POINT_COUNT) -> Array:
    """Return `tau` as an array of penalties, each 0, `inf` or within `TAU_LIMITS`."""
    taus = as_numpy("tau", tau, max_size).astype(float)
    inner = np.where(np.isin(taus, (0, np.inf)), 1, taus)
    as_array("tau", inner, at_least=TAU_LIMITS[0], at_most=TAU_LIMITS[1])
    return taus
