"""What one machine would see if it held every site's rows, to check federated answers against."""

import numpy as np

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.tables import read_panel


def pooled(model, frames):
    """Z and the scaled targets of every usable example, under the model's reservoir and scaling."""
    features, targets = [], []
    for frame in frames:
        panel = read_panel(frame, model.data, classes=model.task.labels)
        dataset, own = Dataset(Study(data=model.data, task=model.task), panel), model.members[0].features
        features.append(dataset.scores(own, np.eye(own.n_features))[dataset.examples.usable])
        targets.append(dataset.targets(model.scaling)[dataset.examples.usable])
    return np.vstack(features), np.vstack(targets)


def ridge_by_qr(features, targets, l2, penalised=None, weights=1.0):
    """Ridge without a Gram, on rows of the given weights."""
    penalised = np.arange(features.shape[1]) > 0 if penalised is None else penalised
    root = np.sqrt(np.broadcast_to(weights, len(features)))[:, None]
    rows = np.vstack([root * features, np.sqrt(l2) * np.diag(penalised)])
    return np.linalg.lstsq(rows, np.vstack([root * targets, np.zeros((len(penalised), targets.shape[1]))]))[0]
