"""Whether a model fails so badly on one site's held-out examples that the site's data must be wrong."""

import math

from esnfed_core.scores.metric import Scores

# In standard errors, so that a sound site is accused about once in 200 runs with no signal at all.
_SURE = 2.6
_REVERSED_AUC = 0.4
_RATE_FACTOR = 5
_WORSE_THAN_A_CONSTANT = 1.25
_FEWEST_EXAMPLES = 30


def failure(scores: Scores, n_of_one_label: int, spread: float) -> str | None:
    """What is wrong, in words. If a site's labels are all the same, all of them count, held out or not.

    `spread` is the target's over all sites, which a short quiet stretch at one site can be far below.
    """
    count, auc = scores["examples"], scores.get("auc")
    if "actual_rate" in scores:
        actual, predicted, evidence = (
            scores["actual_rate"],
            scores["predicted_rate"],
            max(count, n_of_one_label),
        )
        pairs = count**2 * actual * (1 - actual)
        if auc is not None and auc < min(_REVERSED_AUC, 0.5 - _SURE * math.sqrt((count + 1) / (12 * pairs))):
            return "it ranks the wrong way round, as if the labels were flipped"
        if _far_apart(actual, predicted, evidence) or _far_apart(1 - actual, 1 - predicted, evidence):
            return f"it expects a rate of {predicted:.1%}, and the labels have {actual:.1%}"
    elif "brier" in scores:
        # Even chances for all classes score under 1.
        if count >= _FEWEST_EXAMPLES and scores["brier"] > 1:
            return "it does worse than guessing, as if the labels meant other classes"
    elif count >= _FEWEST_EXAMPLES and scores.get("rmse"):
        if scores["nrmse"] is None and n_of_one_label:
            return "the target has one value on every row"
        limit = _WORSE_THAN_A_CONSTANT * (1 + _SURE * math.sqrt(4 / count))
        if scores["rmse"] > spread and (scores["nrmse"] or 0) ** 2 > limit:
            return "its errors are far larger than the spread of the target"
    return None


def _far_apart(actual: float, predicted: float, count: int) -> bool:
    """By a factor, and by more than chance: the root of a count has a deviation of one half."""
    low, high = sorted((max(actual, 0), max(predicted, 0)))
    return high > _RATE_FACTOR * low and math.sqrt(count * high) - math.sqrt(count * low) > _SURE
