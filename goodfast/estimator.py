"""`KnowledgeTracer`: the tracer as a scikit-learn estimator.

It stands apart from `Tracer` because importing scikit-learn takes about half a second, which the command
line and the server have no need to pay.
"""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from goodfast.tracer import Tracer


class KnowledgeTracer(Tracer, BaseEstimator):
    """Predicts whether a student will answer a question correctly, from their earlier answers.

    With no arguments it is `tally`, with no plug-in. A `log` is a DataFrame or a path, and each method
    that takes one also takes `read_log`'s options. docs/reference.md lists every parameter.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = tags.input_tags.allow_nan = True
        return tags

    def score(self, log: Any, y: None = None, **reading: Any) -> float:
        """The figure that scikit-learn's searches raise.

        Args:
            log: the answers to score. Those that the model was trained on are left out.
            y: must be None, since the answers are the log's column `correct`.

        Returns:
            `evaluate`'s AUC.
        """
        self._refuse_y(y)
        return self.evaluate(log, **reading)["auc"]
