"""Moments, Grams, calibration and held-out scores."""

import numpy as np

from esnfed_client.answers.base import Answer, answer
from esnfed_client.workspace import Workspace
from esnfed_core.errors import Refusal
from esnfed_core.learning.calibration import out_of_fold_histogram
from esnfed_core.learning.examples import washouts
from esnfed_core.learning.triangles import to_triangles
from esnfed_core.models.evaluation import tally_model
from esnfed_protocols.queries.base import Features
from esnfed_protocols.queries.statistics import Calibration, Evaluation, Grams, Moments


@answer.register
def _moments(query: Moments, workspace: Workspace) -> Answer:
    examples, parts = workspace.examples, workspace.parts
    training = (parts >= 0) & (parts < workspace.job.validation.folds)
    rows = examples.rows_of(training)
    columns = [*(column[rows] for column in examples.inputs.T), examples.targets[training]]
    if query.center.shape != (len(columns),):
        raise Refusal("The moments' center does not have one value for each column.")
    moments = []
    for column, center in zip(columns, query.center, strict=True):
        centred = column[~np.isnan(column)] - center
        moments.append([len(centred), centred.sum(), centred @ centred])
    count, total, squares = np.array(moments).T
    lengths = np.diff(examples.offsets)
    return {
        "count": count,
        "sum": total,
        "squares": squares,
        "entities": np.array([float(len(lengths))]),
        "washout": np.array([float(washouts(examples.task, lengths).sum())]),
    }


@answer.register
def _grams(query: Grams, workspace: Workspace) -> Answer:
    grams = workspace.design(query.features).grams(workspace.parts, workspace.job.n_parts)
    return {"triangles": to_triangles(grams)}


@answer.register
def _calibration(query: Calibration, workspace: Workspace) -> Answer:
    job, counts = workspace.job, []
    for entry in query.readouts:
        design = workspace.design(entry.features)
        fits = entry.weights.shape[1:] == (design.n_features, job.task.n_targets)
        if not fits or not 0 < len(entry.weights) <= job.validation.folds or job.task.kind == "regress":
            raise Refusal("The readouts to calibrate do not fit the job.")
        counts.append(out_of_fold_histogram(design, workspace.parts, job.validation.folds, entry.weights))
    return {"counts": np.array(counts)}


@answer.register
def _evaluation(query: Evaluation, workspace: Workspace) -> Answer:
    job, model = workspace.job, query.model
    if model.task != job.task or model.needs_link or not job.holds_out:
        raise Refusal("The model to evaluate does not fit the job.")
    return tally_model(
        model,
        workspace.examples,
        workspace.held_out,
        lambda reservoir: workspace.design(Features.of(reservoir, model.scaling)),
    )
