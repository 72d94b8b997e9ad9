"""An ensemble: each site trains ridge on a reservoir of its own, and predictions are averaged by size."""

from esnfed_core.errors import EsnfedError
from esnfed_core.features.base import FeatureMap
from esnfed_core.models.readouts import Member
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.own_ridge import OwnMember
from esnfed_core.training import Fit
from esnfed_protocols.roster import listed
from esnfed_protocols.strategy.readouts import Ensemble
from esnfed_server.strategies.base import FederatedSet


def fit(given: Ensemble, data: FederatedSet, earlier: Fit | None) -> Fit:
    federation = data.federation
    maps = {site: _reseeded(data, at) for at, site in enumerate(federation.sites)}
    queries = {
        site: OwnMember(features=Features.of(features), n_parts=data.n_parts(earlier), l2=given.l2)
        for site, features in maps.items()
    }
    answers = federation.each(queries)
    # A site that has just restarted answers when asked again.
    answers |= federation.each({site: query for site, query in queries.items() if site not in answers})
    if silent := queries.keys() - answers.keys():
        raise EsnfedError(f"{listed(silent)} sent no member. Check there, or raise federation.timeout.")
    answers = dict(sorted(answers.items()))
    total = sum(answer["count"][0] for answer in answers.values())
    members = tuple(
        Member(maps[site], answer["weights"], share=float(answer["count"][0] / total))
        for site, answer in answers.items()
    )
    facts = {"members": len(members), "rounds": 1, "converged": True}
    return Fit(members, facts, fold_weights=tuple(answer["fold_weights"] for answer in answers.values()))


def _reseeded(data: FederatedSet, offset: int) -> FeatureMap:
    settings = data.reservoir | {"seed": (data.reservoir["seed"] + offset) % 2**63}
    return data.study.task.features(data.features.scaling, ReservoirSettings.model_validate(settings))
