"""Choosing among a job's reservoirs by federated validation."""

from typing import Any

from esnfed_core.learning.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_protocols.job import Job
from esnfed_server.federation.federation import Federation, Progress
from esnfed_server.problem import Problem

# What a job gets for the settings that it leaves out. Lists are searched.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "classify": {"size": 200, "leaking_rate": [0.2, 0.5], "input_scaling": [0.3, 1.0], "bias_scaling": 0.3},
    "regress": {"size": 200, "leaking_rate": 1.0, "input_scaling": [0.02, 0.3], "bias_scaling": 0.3},
    "forecast": {"size": 100, "leaking_rate": [0.3, 1.0], "input_scaling": 0.3, "bias_scaling": 0.3},
}


def candidates(job: Job) -> list[ReservoirSettings]:
    options = job.reservoir.candidates(_DEFAULTS[job.task.kind])
    return options[:1] if job.validation.folds == 1 else options


def searched_settings(options: list[ReservoirSettings]) -> list[dict[str, Any]]:
    """Each candidate's values of the settings in which the candidates differ."""
    tables = [option.chosen() for option in options]
    searched = [key for key in tables[0] if any(table.get(key) != tables[0][key] for table in tables)]
    return [{key: table.get(key) for key in searched} for table in tables]


def tune(
    federation: Federation, scaling: Scaling, progress: Progress
) -> tuple[Problem, ReservoirSettings, list[dict[str, Any]]]:
    """The best candidate's problem and settings, and every trial. Only the best one's Grams are kept."""
    options = candidates(federation.job)
    problems = (Problem(federation, scaling, option.build(len(scaling.center)), option) for option in options)
    if len(options) == 1:
        return next(problems), options[0], []
    searched = searched_settings(options)
    trials: list[dict[str, Any]] = []
    for at, problem in enumerate(problems):
        progress(f"Trying reservoir {at + 1} of {len(options)}")
        error = problem.ridge.error
        if all(error < trial["error"] * (1 - 1e-6) for trial in trials):
            best = problem, options[at]
        trials.append(searched[at] | {"error": error})
    return *best, trials
