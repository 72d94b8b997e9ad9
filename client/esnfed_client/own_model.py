"""Was it worth joining? The site's own answer, which stays with it."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from esnfed_core.data.dataset import Dataset
from esnfed_core.files import write_atomically
from esnfed_core.models.model import MODEL_FILE, Model
from esnfed_core.models.results import OWN_SCORES_FILE, RECORD_FILE, REPORT_FILE
from esnfed_core.report import ALONE, render_report
from esnfed_core.scores.metric import Scores
from esnfed_core.statistics.base import LocalSums
from esnfed_core.training import TrainingSet

logger = logging.getLogger(__name__)


def write_own_report(
    folder: Path, files: Mapping[str, bytes], validated: Model, dataset: Dataset, notes: list[str]
) -> None:
    """`dataset` is the run's own, so `validated` never saw its held-out part. `notes` stay at the site."""
    metrics, failure = _alone_against(validated, dataset)
    if failure is not None:
        notes = [f"The shared model fails badly here: {failure}. Check this site's data.", *notes]
        logger.warning("%s", notes[0])
    record = json.loads(files[RECORD_FILE]) | {"metrics": metrics}
    record["notes"] = [*notes, *record["notes"]]
    page = render_report(Model.from_bytes(files[MODEL_FILE]), record, audience="site")
    scores = json.dumps(metrics, indent=1)
    write_atomically(
        {folder / REPORT_FILE: page.encode(), folder / OWN_SCORES_FILE: scores.encode()}, private=True
    )


def _alone_against(federated: Model, dataset: Dataset) -> tuple[Scores | None, str | None]:
    """Alone is ridge on the federation's features, with this site's rows, penalty and calibration."""
    if not dataset.study.holds_out or federated.needs_link:
        return None, None
    own = TrainingSet(dataset.study, LocalSums(dataset), federated.members[0].features)
    fit = replace(own.ridge(own.n_folds), is_calibrated=not federated.task.gives_probabilities)
    comparison = replace(federated, baselines={ALONE: own.calibrated(fit)[0][0]})
    tallies = comparison.tally(dataset, dataset.held_out)
    return comparison.summarise(tallies), comparison.failure(dataset, tallies)
