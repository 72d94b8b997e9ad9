"""Was it worth joining? The site's own answer, which stays with it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from esnfed_client.workspace import Workspace
from esnfed_core.files import write_atomically
from esnfed_core.learning.baselines import penalised_weights
from esnfed_core.learning.calibration import fit_probabilities, out_of_fold_histogram
from esnfed_core.learning.design import Design
from esnfed_core.models.evaluation import tally_model
from esnfed_core.models.model import MODEL_FILE, Member, Model
from esnfed_core.models.results import OWN_SCORES_FILE, RECORD_FILE, REPORT_FILE, VALIDATED_FILE
from esnfed_core.models.summary import summarise
from esnfed_core.report import ALONE, render_report
from esnfed_core.reservoir import Reservoir
from esnfed_core.solvers.ridge import solve_ridge, validate_ridge
from esnfed_protocols.queries.base import Features


def keep_result(workspace: Workspace, files: Mapping[str, bytes]) -> None:
    """Save the model and write the report. File names from the hub are never used as paths."""
    folder = workspace.folder / "runs" / workspace.run_id
    model = Model.from_bytes(files[MODEL_FILE])
    write_atomically({folder / name: files[name] for name in (MODEL_FILE, RECORD_FILE)})
    metrics = _alone_against(Model.from_bytes(files[VALIDATED_FILE]), workspace)
    page = render_report(model, json.loads(files[RECORD_FILE]) | {"metrics": metrics}, audience="site")
    scores = json.dumps(metrics, indent=1)
    write_atomically({folder / REPORT_FILE: page.encode(), folder / OWN_SCORES_FILE: scores.encode()})


def _alone_against(federated: Model, workspace: Workspace) -> dict[str, Any] | None:
    job = workspace.job
    if not job.holds_out or federated.needs_link:
        return None

    def design_of(reservoir: Reservoir) -> Design:
        return workspace.design(Features.of(reservoir, federated.scaling))

    rivals = {ALONE: _train_alone(design_of(federated.members[0].reservoir), workspace)}
    contest = replace(federated, baselines=rivals)
    return summarise(contest, tally_model(contest, workspace.examples, workspace.held_out, design_of))


def _train_alone(design: Design, workspace: Workspace) -> Member:
    """Ridge on the federation's reservoir, with this site's rows, penalty and calibration."""
    task, n_folds = workspace.job.task, workspace.job.validation.folds
    folds = design.grams(workspace.parts, workspace.job.n_parts)[:n_folds]
    penalised = penalised_weights(task, design.n_features)
    choice = validate_ridge(folds, penalised, forward=task.kind == "forecast")
    alone = Member(design.reservoir, solve_ridge(folds.sum(axis=0), penalised, choice.penalty))
    if task.kind != "classify":
        return alone
    counts = out_of_fold_histogram(design, workspace.parts, n_folds, choice.fold_weights)
    return replace(alone, calibration=fit_probabilities(counts))
