"""Gradients, local epochs and an ensemble's member."""

from weakref import WeakKeyDictionary

import numpy as np

from esnfed_client.answers.base import Answer, answer
from esnfed_client.workspace import Workspace
from esnfed_core.arrays import Floats
from esnfed_core.errors import Refusal
from esnfed_core.learning.baselines import penalised_weights
from esnfed_core.learning.design import Design
from esnfed_core.solvers.averaging import OwnRidge
from esnfed_core.solvers.losses import add_up
from esnfed_core.solvers.ridge import solve_ridge, squared_errors, validate_ridge
from esnfed_protocols.queries.rounds import Gradients, GramProduct, LocalEpochs, OwnMember, OwnPartsQuery

# Far beyond any weight that predicts a standardised target, and well within what a secure sum holds.
_DIVERGED = 1e9
# Kept from round to round, for as long as the workspace keeps the design.
_OWN: WeakKeyDictionary[Design, tuple[int, OwnRidge]] = WeakKeyDictionary()


@answer.register
def _gradients(query: Gradients, workspace: Workspace) -> Answer:
    job, design, parts = workspace.job, workspace.design(query.features), workspace.parts
    n_outputs = job.task.n_targets if job.task.n_targets > 2 else 1
    if (query.loss == "logistic") != (job.task.kind == "classify") or query.parts.shape[1] != job.n_parts:
        raise Refusal("The loss or the validation parts do not fit the job.")
    _require_shape(query.weights[0], design.n_features, n_outputs)
    blocks = ((features, design.targets(numbers), parts[numbers]) for numbers, features in design.blocks())
    return add_up(query.loss, query.probes, blocks)._asdict()


@answer.register
def _gram_product(query: GramProduct, workspace: Workspace) -> Answer:
    _require_shape(query.vectors, *query.shapes(workspace.job)["product"])
    own = _own_ridge(query, workspace)
    return {"product": own.gram @ query.vectors, "count": np.array([own.count])}


@answer.register
def _local_epochs(query: LocalEpochs, workspace: Workspace) -> Answer:
    _require_shape(query.given, *query.shapes(workspace.job)["result"])
    own = _own_ridge(query, workspace)
    if query.method == "newton_step":
        return {"result": own.count * own.newton_step(query.given, query.l2)}
    if query.method == "correct":
        return {"result": own.count * own.correct(query.given, query.l2, query.epochs)}
    with np.errstate(all="ignore"):
        trained = own.train(query.given, query.l2, query.epochs, query.learning_rate)
    if not np.abs(trained).max() < _DIVERGED:
        raise Refusal("FedAvg diverged in its local epochs. Lower strategy.learning_rate, or remove it.")
    return {"result": own.count * trained, "error": squared_errors(own.gram, query.given[None])}


@answer.register
def _member(query: OwnMember, workspace: Workspace) -> Answer:
    job, design = workspace.job, _design(query, workspace)
    grams = design.grams(workspace.parts, job.n_parts)
    penalised, gram = penalised_weights(job.task, design.n_features), grams[: query.n_parts].sum(axis=0)
    folds = grams[: job.validation.folds]
    choice = validate_ridge(folds, penalised, job.task.kind == "forecast", job.strategy.l2)
    weights = solve_ridge(gram, penalised, choice.penalty)
    return {"weights": weights, "fold_weights": choice.fold_weights, "count": gram[0, :1]}


def _own_ridge(query: OwnPartsQuery, workspace: Workspace) -> OwnRidge:
    design = _design(query, workspace)
    if design not in _OWN or _OWN[design][0] != query.n_parts:
        gram = design.grams(np.where(workspace.parts < query.n_parts, workspace.parts.clip(max=0), -1), 1)[0]
        _OWN[design] = query.n_parts, OwnRidge(gram, penalised_weights(workspace.job.task, design.n_features))
    return _OWN[design][1]


def _design(query: OwnPartsQuery, workspace: Workspace) -> Design:
    if query.n_parts > workspace.job.n_parts:
        raise Refusal("The query asks for more validation parts than the job has.")
    if query.features.reservoir.bias != 1:
        raise Refusal("The reservoir's bias feature must be 1.")
    return workspace.design(query.features)


def _require_shape(weights: Floats, *shape: int) -> None:
    if weights.shape != shape:
        raise Refusal("The weights do not fit the job and its reservoir.")
