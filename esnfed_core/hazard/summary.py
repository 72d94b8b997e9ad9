"""What a hazard job makes of one table, for its owner to compare with the file."""

from typing import Any

import numpy as np

from esnfed_core.data.study import Study
from esnfed_core.tables import Panel
from esnfed_core.tasks.hazard import Hazard


def summarise_defaults(study: Study, panel: Panel) -> dict[str, Any]:
    """Ready for JSON. `defaults` counts each turn to 1, even one that no complete window holds."""
    study = study.settled(panel, private=False)
    task = study.task
    assert isinstance(task, Hazard)
    examples, entities = task.examples(panel, study.data, None), panel.entity_of_rows()
    labelled = ~np.isnan(panel.target)
    labels, owners = panel.target[labelled], entities[labelled]
    # Under event = "now", an entity that arrives in default was never seen to default.
    was_clear = np.where(np.diff(owners, prepend=-1) > 0, task.event == "next", np.roll(labels, 1) == 0)
    marked = len(np.unique(owners[labels == 1]))
    return {
        "period": study.data.period,
        "periods": int(np.ptp(examples.periods)) + 1,
        "horizons": examples.horizons.tolist(),
        "defaults": int((was_clear & (labels == 1)).sum()),
        "examples": examples.counts()["longest"],
        "classes": {"0": len(np.unique(owners)) - marked, "1": marked},
        "unlabelled_entities": 0,
    }
