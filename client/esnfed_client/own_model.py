"""Was it worth joining? The site's own answer and its own tuned model, which both stay with it."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from esnfed_core.data.dataset import Dataset
from esnfed_core.files import write_atomically
from esnfed_core.hazard.model import HazardTraining
from esnfed_core.hazard.timeline import survey_timeline
from esnfed_core.models.adjusting import before_held_out, can_be_tuned, tuned
from esnfed_core.models.model import MODEL_FILE, Model
from esnfed_core.models.readouts import Member
from esnfed_core.models.results import OWN_SCORES_FILE, RECORD_FILE, REPORT_FILE, TUNED_FOLDER
from esnfed_core.models.stability import profile
from esnfed_core.models.validation import Validation
from esnfed_core.report import ALONE, SHARED, render_report
from esnfed_core.scores.metric import Scores, Tallies
from esnfed_core.statistics.base import LocalSums
from esnfed_core.statistics.calendar import Calendar
from esnfed_core.statistics.endings import DIFFERENT_ENDINGS, survey_endings
from esnfed_core.tasks.hazard import Hazard
from esnfed_core.training import TrainingSet

_MOST_ROUNDS_ALONE = 15
# Each fold costs an eigendecomposition, which takes seconds from this many columns on.
_WIDE = 2000
logger = logging.getLogger(__name__)


def write_own_report(
    folder: Path,
    files: Mapping[str, bytes],
    validated: Model,
    dataset: Dataset,
    notes: list[str],
    min_entities: int = 1,
) -> None:
    """`dataset` is the run's own, so `validated` never saw its held-out part. `notes` stay at the site."""
    shared, record = Model.from_bytes(files[MODEL_FILE]), json.loads(files[RECORD_FILE])
    record |= {"notes": [*notes, *record["notes"]], "metrics": None}
    whole, dataset = dataset, validated.split_of(dataset)
    parts = dataset.training, validated.without_wild(dataset, dataset.held_out)
    can_train, can_score = (len(dataset.entities_of(part)) >= min_entities for part in parts)
    is_scored = can_train and can_score and not validated.needs_link
    # First, because the features that it keeps serve all that follows.
    alone = _alone(validated, whole, record["notes"]) if is_scored else None
    is_tunable = can_be_tuned(validated) and can_train
    own = tuned(validated, dataset, before_held_out(validated, dataset)) if is_tunable else None
    own_record, written = record | {"notes": [], "fit": {}, "trials": []}, {}
    own_profile = {} if own is None else profile(own, dataset, dataset.training)
    if alone is not None:
        training = profile(validated, dataset, dataset.training)
        metrics, failure = _scores(replace(validated, baselines={ALONE: alone}), dataset, training)
        if failure is not None:
            warning = f"The shared model fails badly here: {failure}. Check this site's data."
            record["notes"].insert(0, warning)
            logger.warning("%s", warning)
        if own is not None:
            comparison = replace(own, baselines={ALONE: alone, SHARED: validated.members[0]})
            metrics["tuned"] = own_record["metrics"] = _scores(comparison, dataset, own_profile)[0]
        record["metrics"] = metrics
    if own is not None:
        own = tuned(shared, whole, whole.examples.usable) if record["refitted"] else own
        own = replace(own, about=_about_tuned(shared, own), profile=own_profile)
        written[folder / TUNED_FOLDER / MODEL_FILE] = own.to_bytes()
        written[folder / TUNED_FOLDER / REPORT_FILE] = render_report(own, own_record, "tuned").encode()
    written[folder / REPORT_FILE] = render_report(shared, record, "site").encode()
    written[folder / OWN_SCORES_FILE] = json.dumps(record["metrics"], indent=1).encode()
    write_atomically(written, private=True)


def _alone(federated: Model, dataset: Dataset, notes: list[str]) -> Member:
    """On the federation's features, with this site's rows and penalty. `notes` gain what those rows show."""
    sums, features = LocalSums(dataset), federated.members[0].features
    if isinstance(federated.task, Hazard):
        timeline = survey_timeline(sums, sums.sum(Calendar()))
        training = HazardTraining(dataset.study, sums, features, timeline, federated.about["held_out_from"])
        notes += [f"Here: {caution}" for caution in training.cautions()]
        return training.fit(_MOST_ROUNDS_ALONE, refits=False)[0]
    if federated.task.per_entity and survey_endings(sums)[0]:
        notes.append(DIFFERENT_ENDINGS)
    own = TrainingSet(dataset.study, sums, features)
    own.pooled.once = features.n_features > _WIDE
    fit = replace(own.ridge(own.n_folds), is_calibrated=not federated.task.gives_probabilities)
    return own.calibrated(fit)[0][0]


def _scores(model: Model, dataset: Dataset, training: Tallies) -> tuple[Scores, str | None]:
    """On the held-out part, and how the model fails there if it does so badly."""
    validation = Validation.on_own_rows(model, dataset, dataset.held_out)
    tallies = validation.tally(dataset, dataset.held_out)
    return validation.summarise(tallies, training), model.failure(dataset, tallies)


def _about_tuned(shared: Model, own: Model) -> dict[str, Any]:
    """The run's guarantee does not cover what was then learnt from this site's rows, without noise."""
    privacy = {"epsilon": None, "delta": None, "disclosed": ["It was tuned to one site's own records."]}
    return {
        **shared.about,
        "privacy": {"secure_aggregation": shared.about["privacy"]["secure_aggregation"], **privacy},
        "tuned": own.about["tuned"],
    }
