"""The linear probe."""

from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from directions import Direction
from interp import Activations, Groups, InterpError, Labels, Running, Scorer, available_memory
from interp.kit import ActivationsLike, Amount, checked_methods, operations, require_settings, vectors_in_batches
from probes.estimators.base import OneLayer, Probe
from probes.estimators.logistic import logistic_regression
from probes.estimators.ridge import fit_ridge
from probes.estimators.threads import blas_threads_for
from probes.metrics.estimate import group_codes
from probes.targets import Task

# Bytes for each value while fitting: as read and as standardised; for ridge regression, also three float64 copies.
_BYTES_FOR_CLASSES = 8
_BYTES_FOR_NUMBERS = 32


@checked_methods
class LinearProbe(Probe):
    """Logistic regression on standardised activations, or ridge regression for a continuous label.

    Standardising happens inside `fit`, so cross-validation cannot leak through it. It is then folded into the
    weights: `coef_`, `intercept_` and `direction_` apply to raw activations.

    Of ragged rows it reads each token alone, and its scores and predictions are lists, with each row's by token.

    Args:
        C: The inverse strength of the L2 penalty. Ridge regression chooses its own by leave-one-out error,
            or for ragged rows by five folds of whole rows.
        layer: The layer to read, if the activations have several.
        task: `"classification"`, `"regression"`, or `"auto"`, which takes fractions, and whole numbers with over
            20 values, as continuous.
        tol: The solver's tolerance.
        max_iter: The solver's limit of iterations.

    Attributes:
        coef_: The weights, as `[output, d]`.
        intercept_: The bias of each output.
        n_iter_: The solver's iterations, after `fit`; 1 for ridge regression, which is solved directly.
    """

    coef_: Float[np.ndarray, "output d"]
    intercept_: Float[np.ndarray, " output"]
    _ORIGIN = "linear probe weights"

    def __init__(
        self,
        C: float = 1.0,
        *,
        layer: OneLayer | None = None,
        task: Task = "auto",
        tol: float = 1e-4,
        max_iter: Amount = 1000,
    ) -> None:
        self.C = C
        self.layer = layer
        self.task = task
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ActivationsLike, y: Labels, groups: Groups | None = None) -> Self:
        """Fit on pooled rows, or on the tokens of ragged ones.

        Those take one label a row, or one a token: as a sequence for each row, or end to end. Each label counts once,
        so a row's is shared among its tokens. `groups`, one a row, matters only to ridge regression on tokens, whose
        penalty is chosen with whole groups held out.
        """
        require_settings(LinearProbe, vars(self))
        if not self.C > 0:
            raise InterpError(f"C must be above 0, but is {self.C!r}.")
        if self.tol < 0 or self.max_iter < 0:
            raise InterpError(f"tol and max_iter must be 0 or above, but are {self.tol!r} and {self.max_iter!r}.")
        examples, target = self._take_examples(X, y, by_token=True)
        regression = target.classes is None
        rows = examples.acts if examples.whole is None else examples.whole
        if rows.ragged:
            _require_room(rows, _BYTES_FOR_NUMBERS if regression else _BYTES_FOR_CLASSES)
        weights = examples.weights if examples.acts.ragged else None
        z, mean, scale = _standardised(examples.acts.flat[:, 0].numpy(), weights)
        labels = examples.by_vector(target.values)
        with blas_threads_for(z.size), config_context(assume_finite=True, skip_parameter_validation=True):
            if regression:
                units = np.repeat(group_codes(groups, len(rows)), rows.counts) if rows.ragged else None
                solver = fit_ridge(z.astype(np.float64), labels, weights, units)
            else:
                solver = logistic_regression(C=float(self.C), tol=self.tol, max_iter=self.max_iter)
                solver.fit(z, labels, sample_weight=weights)
            self.coef_ = np.ascontiguousarray(np.atleast_2d(solver.coef_), dtype=np.float64) / scale
            self.intercept_ = np.atleast_1d(solver.intercept_) - self.coef_ @ mean
        self.n_iter_ = 1 if regression else int(solver.n_iter_.max())
        return self

    def decision_function(self, X: ActivationsLike) -> Any:
        """x . coef_ + intercept_: an array by row, or for ragged rows a list with each row's by token."""
        acts = self._own_layer(X)
        parts = [np.einsum("rd,od->ro", values[:, 0].numpy(), self.coef_) for _, values in vectors_in_batches(acts)]
        return by_row(np.concatenate(parts) + self.intercept_, acts)

    def scorer(self) -> Scorer:
        """`decision_function`, in the form that `Model.readout` runs inside a pass."""
        tensors = {self._known_layer(): (torch.tensor(self.coef_),)}

        def scores(terms: Float[Tensor, "token 1 output"], _counts: object) -> Float[np.ndarray, "token ..."]:
            return (terms[:, 0] + torch.tensor(self.intercept_)).squeeze(1).numpy()

        running = Running.offset(torch.tensor(self.intercept_))
        return Scorer(operations.project, tensors, scores, self.space_, self.n_features_in_, running=running)

    @property
    def directions_(self) -> dict[Any, Direction]:
        """The weights as a direction for each class; for two classes or a continuous label there is just one."""
        check_is_fitted(self)
        names = ["value"] if self.classes_ is None else self.classes_[-len(self.coef_) :].tolist()
        directions = {}
        for name, weights in zip(names, self.coef_, strict=True):
            sign = "a larger label" if self.classes_ is None else f"label {name}"
            directions[name] = Direction(weights, [self.layer_ or 0], self.space_, sign=sign, origin=self._ORIGIN)
        return directions

    @property
    def direction_(self) -> Direction:
        """The weights in raw coordinates: `direction_.score(acts) + intercept_` is the decision function."""
        first, *others = self.directions_.values()
        if others:
            raise AttributeError("A probe of several classes has a direction for each. Use directions_[label].")
        return first

    def _tensors(self) -> dict[str, Tensor]:
        return {"coef": torch.tensor(self.coef_), "intercept": torch.tensor(self.intercept_)}

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        self.coef_ = tensors["coef"].numpy()
        self.intercept_ = tensors["intercept"].numpy()


def by_row(scores: Float[np.ndarray, "vector output"], acts: Activations) -> np.ndarray | list[np.ndarray]:
    """Scores as `decision_function` gives them: without an axis for a lone output, and split if rows are ragged."""
    shaped = scores[:, 0] if scores.shape[1] == 1 else scores
    return np.split(shaped, acts.counts.cumsum()[:-1]) if acts.ragged else shaped


def _standardised(
    x: Float[np.ndarray, "vector d"], weights: Float[np.ndarray, " vector"] | None
) -> tuple[Float[np.ndarray, "vector d"], Float[np.ndarray, " d"], Float[np.ndarray, " d"]]:
    """The standardised vectors, with the mean and the scale that made them so."""
    if weights is None:
        mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
        z = x - mean
        variance = np.einsum("rd,rd->d", z, z, dtype=np.float64) / len(z)
    else:
        shares = weights / weights.sum()
        mean = np.einsum("r,rd->d", shares, x).astype(np.float32)
        z = x - mean
        variance = np.einsum("r,rd,rd->d", shares, z, z)
    scale = np.sqrt(variance).astype(np.float32)
    scale[scale <= 1e-7 * np.abs(mean)] = np.inf  # constant up to rounding: such a feature gets no weight
    z /= scale
    return z, mean, scale


def _require_room(acts: Activations, bytes_a_value: int) -> None:
    """A store can hold far more tokens than memory does, and the system would end the process without a word."""
    tokens = int(acts.counts.sum())
    needed = bytes_a_value * tokens * acts.width
    free = available_memory()
    if needed > free:
        raise InterpError(
            f"Fitting on {tokens:,} tokens of width {acts.width:,} needs about {needed / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB is free. Fit on fewer rows or on acts.head(n), or use directions.mean_difference "
            "or a pooling probe, which read a store in batches."
        )
