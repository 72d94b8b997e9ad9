"""What a job would have a site send, in words."""

from esnfed_core.examples import input_names
from esnfed_protocols.job import Job
from esnfed_server.tuning import candidates


def what_leaves(job: Job) -> list[str]:
    n_inputs = len(input_names(job.data, job.task))
    options = candidates(job)
    nodes = max(option.build(n_inputs).n_features for option in options)
    width = job.task.n_features(nodes) + job.task.n_targets
    lines = [
        f"The count, sum and sum of squares of {n_inputs} inputs and the target.",
        f"Gram matrices of reservoir states and targets, up to {width} × {width}: "
        f"{job.n_parts} for each of {len(options)} reservoirs, and {job.n_parts} of the inputs alone.",
        "Histograms of scores or errors, and error totals.",
    ]
    lines += job.strategy.discloses()
    if job.privacy.epsilon is not None:
        noise = f"ε = {job.privacy.epsilon:g}, δ = {job.privacy.delta:g}"
        lines = [f"Clipped sums of reservoir states, gradients and errors, with noise for {noise}."]
    if job.privacy.secure_aggregation:
        return [*lines, "Sums are masked: the hub sees only their total over all sites."]
    return [*lines, "Nothing is masked: the hub sees this site's own sums."]
