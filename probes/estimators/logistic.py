"""scikit-learn's logistic regression, whose penalty has two spellings among the versions allowed."""

from typing import Any

from sklearn.linear_model import LogisticRegression

_TAKES_ALPHA = "alpha" in LogisticRegression().get_params()  # from version 1.10, which warns of `C`


def logistic_regression(C: float, **options: Any) -> LogisticRegression:
    """One with an L2 penalty of strength 1 / `C`."""
    if _TAKES_ALPHA:
        return LogisticRegression(alpha=1 / C, **options)
    return LogisticRegression(C=C, **options)
