"""What a job would have a site send, in words."""

from esnfed_core.tasks.hazard import Hazard
from esnfed_protocols.job import Job
from esnfed_server.estimators.exact import exact_candidates
from esnfed_server.long_histories import may_try_oscillators


def what_leaves(job: Job) -> list[str]:
    lines = _exact_sums(job) if job.privacy.epsilon is None else _private_sums(job)
    if job.privacy.secure_aggregation:
        return [*lines, "Sums are masked: the hub sees only their total over all sites."]
    return [*lines, "Nothing is masked: the hub sees this site's own sums."]


def _exact_sums(job: Job) -> list[str]:
    return [
        f"Histograms, sums and sums of squares of {len(job.input_names)} inputs and the target.",
        "The periods in which it has names, counts of names and defaults, and two weighted Gram matrices."
        if isinstance(job.task, Hazard)
        else f"Gram matrices of inputs, reservoir states and targets: one for each of {job.n_parts} "
        f"validation parts, under each of {len(exact_candidates(job))} reservoirs and for the inputs alone.",
        *["For long histories, the same under one more reservoir, of oscillators."]
        * may_try_oscillators(job),
        *["Its calendar's season, its longest gap, and totals of its series' sizes and errors."]
        * job.task.reads_target,
        "Histograms of scores or errors, and error totals.",
        *job.strategy.discloses(),
    ]


def _private_sums(job: Job) -> list[str]:
    return [
        "Histograms of the columns, a Gram matrix, gradients and scores, all clipped.",
        f"Each has noise added, for ε = {job.privacy.epsilon:g} and δ = {job.privacy.delta:g} over the run.",
    ]
