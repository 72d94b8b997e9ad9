"""The coefficients that a hazard model's penalty acts on: weights = basis · coefficients."""

from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.features.base import FeatureMap
from esnfed_core.features.scorecard import Scorecard

# Chosen by validation on US companies' accounts up to 2011, where anything from 1 to 2 does as well.
_LINE_WEIGHT = 1.5


class Basis(NamedTuple):
    matrix: Floats  # (features, coefficients)
    signs: Floats  # that each coefficient must keep, or 0


def basis_of(features: FeatureMap, signs: Floats, *, with_nodes: bool, with_lines: bool) -> Basis:
    """The scorecard's columns, then a straight line through each number's ramps, then the nodes.

    With its line, a curve costs less to tilt than to bend. Financial ratios are differences of logarithms, so
    they are made of steep, straight curves. A monotone curve has no line, so that its ramps' signs rule it.
    """
    identity, scorecard = np.eye(features.n_features), features.without_nodes()
    is_node = features.is_node
    columns = [identity[:, ~is_node]]
    if with_lines and isinstance(scorecard, Scorecard):
        low, high = scorecard.ends
        of_number = scorecard.of_columns[:, None] == np.arange(scorecard.scaling.n_numbers)
        of_number &= signs[~is_node][1:] == 0
        columns.append(columns[0][:, 1:] @ (of_number * (_LINE_WEIGHT * (high - low) / 2)[:, None]))
    matrix = np.hstack([*columns, identity[:, is_node & with_nodes]])
    return Basis(matrix, matrix.T @ signs)
