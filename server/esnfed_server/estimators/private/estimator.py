"""The steps of a private run: survey, fit, check against the baseline, score on held-out units."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from esnfed_core.features.base import FeatureMap
from esnfed_core.models.model import Model
from esnfed_core.models.readouts import Member
from esnfed_core.models.results import Guarantee
from esnfed_core.models.warm_up import rows_to_settle
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.scores.metric import Scores
from esnfed_core.solvers.signs import ridge_within_signs
from esnfed_core.statistics.noisy.base import check_bounded
from esnfed_protocols.strategy.readouts import FedAvg
from esnfed_server.estimators.base import Estimator
from esnfed_server.estimators.private.budget import (
    CHECK_SHARE,
    GRAM_SHARE,
    TUNING_SHARE,
    NoisySums,
    NothingLeft,
)
from esnfed_server.estimators.private.checking import calibrated, error_ratio
from esnfed_server.estimators.private.fitting import ROUNDS, descend, fit_gram
from esnfed_server.estimators.private.penalties import full_gram, penalised_readout
from esnfed_server.estimators.private.scaling import choose_scaling
from esnfed_server.estimators.private.scores import held_out_scores
from esnfed_server.estimators.private.subspace import affordable_directions, constant_readout, find_subspace
from esnfed_server.estimators.private.survey import take_survey
from esnfed_server.strategies.base import FederatedSet

# A figure that is less sure than this would mislead, so only its interval is given.
_WIDEST_AUC_MARGIN = 0.1
_LONGEST_WARM_UP = 200


class PrivateEstimator(Estimator):
    most_boost: ClassVar[float] = 3.0  # of the survey's precision, where units are few

    def prepare(self) -> Scaling:
        job, n_inputs = self.job, len(self.job.input_names)
        # The first answer costs a site the whole budget, so a reservoir that will not do must fail before it.
        for option in job.reservoir.candidates(job.task.reservoir_defaults(private=True)):
            check_bounded([option.build(n_inputs)])
        if self.earlier is not None:
            self.notes.append(
                "This run resumes another. For a unit that was in both, their two budgets add up."
            )
            # A run that fell back on its baseline left nothing to go on from.
            self.earlier = self.earlier if self.earlier.totals else None
        self.progress(f"Surveying the columns, at ε = {job.privacy.epsilon:g} for the whole run")
        self._noisy = NoisySums(self.federation)
        self._survey = survey = take_survey(self._noisy, self.most_boost)
        self.n_examples = round(survey.n_units * (1 if job.task.per_entity else survey.n_rows))
        self._error_ratio = 1.0
        if survey.unranged:
            self.notes.append(
                f"The noise hid the range of {', '.join(map(repr, survey.unranged))}, which was taken to "
                "be 0 to 1. If that is wrong, give public bounds in privacy.ranges."
            )
        return choose_scaling(survey, job) if self.earlier is None else self.earlier.model.scaling

    def candidates(self) -> list[ReservoirSettings]:
        defaults = self.job.task.reservoir_defaults(private=True, short=self._survey.is_short)
        options = self.job.reservoir.candidates(defaults)
        return options if self._directions_to_compare(len(options)) else options[:1]

    def error(self, data: FederatedSet, n_candidates: int) -> float:
        subspace = find_subspace(
            self.job.task, self._survey, data.features, self._directions_to_compare(n_candidates)
        )
        return fit_gram(self._noisy, self._survey, subspace, TUNING_SHARE / n_candidates).error

    def fit(self, data: FederatedSet) -> Model:
        job, survey, past = self.job, self._survey, self.earlier
        name, baseline = job.task.wording.constant, self._baseline(data.features.without_nodes())
        self.facts = {"rounds": 0, "directions": 0}
        member = self._learn(data.features)
        self.facts["fell_back"] = member is None
        if member is None:
            member, self.totals = (past.model.members[0], past.totals) if past else (baseline, {})
            self.notes.insert(
                0, self.nothing_learnt("the resumed one" if past else f"the baseline, “{name}”")
            )
        # A site's own report must cut its series as this run did, to find the held-out blocks again.
        about = {"blocks": survey.blocks.model_dump()} if survey.blocks else {}
        model = Model(job.data, job.task, (member,), {name: baseline}, about=about)
        if job.task.per_entity:
            return model
        washout = (
            _LONGEST_WARM_UP if survey.blocks else job.task.washouts(np.array([round(survey.n_rows)]))[0]
        )
        self.washout = rows_to_settle(model.members, int(washout))
        interval = job.task.gaussian_interval(survey.target.spread(), self._error_ratio)
        return replace(model, warm_up=self.washout, interval=interval)

    def score(self, model: Model) -> Scores | None:
        try:
            metrics = self.held_out_scores(model)
        except NothingLeft:
            self.notes.append(
                "A site was lost while held-out units were scored, and no budget was left to ask again."
            )
            return None
        note = "Counts and scores carry privacy noise, which their intervals allow for."
        if metrics is None:
            note = "Too few units were held out for their scores to stand out from the noise."
        elif not model.task.gives_probabilities:
            note += " Each unit's error is capped, so rare large errors are understated."
        elif metrics.get("auc_margin", 0) > _WIDEST_AUC_MARGIN:
            note += " It drowns the AUC and the Brier score. Each site's own report has exact ones."
            metrics |= dict.fromkeys(("auc", "gini", "brier"))
            metrics.pop("roc", None)
        self.notes.append(note)
        return metrics

    def held_out_scores(self, model: Model) -> Scores | None:
        return held_out_scores(self._noisy, self._survey, model, self._error_ratio)

    def nothing_learnt(self, instead: str) -> str:
        return (
            f"At ε = {self.job.privacy.epsilon:g} nothing that was learnt stood out from the noise, so this "
            f"model is {instead}. Bring more data, or raise ε."
        )

    def guarantee(self) -> Guarantee:
        job, privacy, n_sharers = self.job, self.job.privacy, self.federation.sharers
        unit = "one observation of a site's series"
        if job.data.entity is not None:
            unit = f"one entity's whole history at one site (one value of “{job.data.entity}”)"
        trust = "Each site added all the noise that it needs."
        if n_sharers > 1:
            trust = (
                f"Sites shared the noise. The guarantee holds while each total includes {n_sharers} sites "
                "that keep their noise from the hub."
            )
        return Guarantee(
            secure_aggregation=privacy.secure_aggregation,
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            unit=unit,
            rho=privacy.rho,
            shares={name: round(share, 4) for name, share in self._noisy.shares.items()},
            disclosed=[trust],
        )

    def _directions_to_compare(self, n_candidates: int) -> int:
        """A Gram alone resolves fewer directions than it does with gradients."""
        deviation = self._noisy.deviation(TUNING_SHARE / n_candidates)
        return affordable_directions(self.job.task, self._survey, deviation) // 2

    def _learn(self, features: FeatureMap) -> Member | None:
        """None if nothing stands out from the noise."""
        job, noisy, survey, past = self.job, self._noisy, self._survey, self.earlier
        n_directions = affordable_directions(job.task, survey, noisy.deviation(GRAM_SHARE))
        if not n_directions:
            return None
        rounds = getattr(job.strategy, "rounds", ROUNDS)
        rounds = rounds if isinstance(job.strategy, FedAvg) else min(rounds, ROUNDS)
        estimate = fit_gram(
            noisy, survey, find_subspace(job.task, survey, features, n_directions), GRAM_SHARE
        )
        estimate = descend(noisy, survey, estimate, noisy.left - CHECK_SHARE, rounds)
        self.totals = {"gram": full_gram(estimate) + (past.totals["gram"] if past else 0)}
        weights, penalties = penalised_readout(job, estimate, self.totals["gram"], resumed=past is not None)
        self.facts = {"rounds": rounds, "directions": len(estimate.weights) - 1, **penalties}
        if "l1" in penalties:
            self.facts["weights_in_use"] = int(np.count_nonzero(weights))
        signs = job.task.signs(job.data, features)
        member = Member(
            features, ridge_within_signs(weights, signs, self.totals["gram"], np.zeros(len(signs)))
        )
        if job.task.gives_probabilities:
            return calibrated(noisy, survey, estimate, member)
        ratio = error_ratio(noisy, survey, estimate, member)
        self._error_ratio = ratio or 1.0
        return None if ratio is None else member

    def _baseline(self, features: FeatureMap) -> Member:
        constant, target = constant_readout(features), self._survey.target
        if not self.job.task.gives_probabilities:
            return Member(features, constant * np.zeros(self.job.task.n_targets))
        # A class that the noise hid is rare, not impossible.
        rates = target.shares + target.trim / 4 * (target.shares == 0)
        rates /= rates.sum()
        as_they_are = np.array([np.ones(len(rates)), np.zeros(len(rates))])
        return Member(features, constant * np.log(rates / (1 - rates)), as_they_are)
