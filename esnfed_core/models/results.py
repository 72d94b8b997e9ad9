"""The files that a run leaves in its folder, beside the model."""

from typing import Any

from pydantic import BaseModel, ConfigDict

RECORD_FILE = "run.json"
REPORT_FILE = "report.html"
# The model before its refit. A site compares itself with this one, which never saw its held-out rows.
VALIDATED_FILE = "validated.safetensors"
# A site's own scores, alone against federated. They never leave it.
OWN_SCORES_FILE = "scores.json"
# Where it keeps the model that it tuned to its own rows, and that one's report.
TUNED_FOLDER = "tuned"
# What a later run goes on from: the hub's pooled sums, and how far a site has read each entity.
TOTALS_FILE = "totals.safetensors"
BOOKMARK_FILE = "bookmark.safetensors"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Guarantee(_Record):
    secure_aggregation: bool
    epsilon: float | None
    delta: float | None
    disclosed: list[str]
    unit: str | None = None
    rho: float | None = None
    shares: dict[str, float] | None = None  # of the budget, by step


class Findings(_Record):
    """What learning has to say of a run."""

    training_examples: int
    reservoir: dict[str, Any]
    trials: list[dict[str, Any]] = []
    fit: dict[str, Any]  # penalties, "rounds", "converged", "curve", and whatever else the strategy tells
    refitted: bool
    metrics: dict[str, Any] | None
    notes: list[str]
    privacy: Guarantee
    preparation: dict[str, Any] | None = None  # counts of what was clipped, missing and left out
    timeline: dict[str, Any] | None = None  # a hazard run's calendar and counts
    warm_start: dict[str, Any] | None = None  # FedResPrompt's, like `costs`
    costs: dict[str, Any] | None = None


class RunRecord(Findings):
    """run.json, which leaves out the keys that were never set."""

    version: int
    software: str
    run: str
    finished: str
    sites: list[str]
    strategy: str
    rounds: int
    sums: int
    bytes: dict[str, int]
    timings: dict[str, float]
    settings: dict[str, Any]


RECORD_VERSION = 1
