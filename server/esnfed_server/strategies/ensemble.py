"""An ensemble: each site trains ridge on a reservoir of its own, and predictions are averaged by size."""

from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import Member
from esnfed_core.reservoir import Reservoir
from esnfed_protocols.queries.base import Features
from esnfed_protocols.queries.rounds import OwnMember
from esnfed_protocols.roster import listed
from esnfed_server.problem import Fit, Problem


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    federation = problem.federation
    reservoirs = {site: _reseeded(problem, at) for at, site in enumerate(federation.sites)}
    queries = {
        site: OwnMember(features=Features.of(reservoir, problem.scaling), n_parts=n_parts)
        for site, reservoir in reservoirs.items()
    }
    answers = federation.each(queries)
    # A site that has just restarted answers when asked again.
    answers |= federation.each({site: query for site, query in queries.items() if site not in answers})
    if silent := queries.keys() - answers.keys():
        raise EsnfedError(f"{listed(silent)} sent no member. Check there, or raise federation.timeout.")
    answers = dict(sorted(answers.items()))
    total = sum(answer["count"][0] for answer in answers.values())
    members = tuple(
        Member(reservoirs[site], answer["weights"], share=float(answer["count"][0] / total))
        for site, answer in answers.items()
    )
    facts = {"members": len(members), "rounds": 1, "converged": True}
    return Fit(members, facts, fold_weights=tuple(answer["fold_weights"] for answer in answers.values()))


def _reseeded(problem: Problem, offset: int) -> Reservoir:
    assert problem.settings is not None
    seed = (problem.settings.chosen()["seed"] + offset) % 2**63
    return problem.settings.model_copy(update={"seed": (seed,)}).build(problem.reservoir.n_inputs)
