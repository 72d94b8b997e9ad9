"""Tables as they come to be scored."""

import polars as pl
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError, EsnfedWarning
from esnfed_core.models.monitoring import evaluate
from esnfed_simulations import simulate
from support.samples import CREDIT_JOB, NARMA_JOB, autoregressive, forecast_job, narma_frame, series_frame

JOB = CREDIT_JOB | {"task": {"kind": "classify", "classes": ["performing", "defaulted"]}}


@pytest.fixture(scope="module")
def accounts(credit_sample):
    labels = pl.col("default").replace_strict([0, 1], JOB["task"]["classes"])
    return credit_sample.with_columns(labels, pl.col("account").cast(pl.Int64))


@pytest.fixture(scope="module")
def model(accounts):
    return simulate(JOB, accounts).model


@pytest.mark.filterwarnings("error::esnfed_core.errors.EsnfedWarning", "error::RuntimeWarning")
def test_the_target_column_is_not_read(model, accounts):
    expected = model.predict(accounts.drop("default"))
    assert model.predict(accounts).equals(expected)
    assert model.predict(accounts.with_columns(default=pl.lit("pending"))).equals(expected)


def test_an_entity_that_lacks_an_input_is_scored_with_a_warning(model, accounts):
    gappy = accounts.with_columns(bill=pl.when(pl.col("account") != 2).then("bill"))
    with pytest.warns(EsnfedWarning, match="no value of 'bill'"):
        scored = model.predict(gappy)
    assert scored["prediction"].null_count() == 0
    assert scored.filter(pl.col("account") != "2").equals(
        model.predict(accounts.filter(pl.col("account") != 2))
    )
    with pytest.raises(EsnfedError, match="no history has a value of"):
        model.predict(
            accounts.with_columns(pl.lit(None, pl.Float64).alias(name) for name in model.data.inputs)
        )


def test_short_histories_and_other_units_get_a_note(model, accounts):
    with pytest.warns(EsnfedWarning, match=r"average 1\.0 rows, and 6\.0 in training"):
        model.predict(accounts.filter(month=6))
    with pytest.warns(EsnfedWarning, match="'limit' lie far outside"):
        model.predict(accounts.with_columns(pl.col("limit") * 100))
    with pytest.warns(EsnfedWarning, match="'bill' are far smaller"):
        model.predict(accounts.with_columns(pl.col("bill") / 1000))


def test_an_evaluation_of_wild_targets_alone_says_so():
    model = simulate(NARMA_JOB, narma_frame(1000)).model
    with pytest.raises(EsnfedError, match="every target lies far outside"):
        evaluate(model, narma_frame(300).with_columns(y=999_999.0))
    frame = narma_frame(300)
    frame[299, "y"] = 999_999.0
    assert evaluate(model, frame)["notes"] == [
        "Targets far outside the training data were not scored: 1. Check them."
    ]


def test_a_site_whose_held_out_targets_are_all_wild_still_gets_its_report(tmp_path):
    frames = [narma_frame(1000, seed) for seed in range(3)]
    frames[0] = frames[0].with_columns(y=pl.when(pl.int_range(1000) > 790).then(999_999.0).otherwise("y"))
    simulate(NARMA_JOB | {"validation": {"refit": False}}, frames, tmp_path)
    assert (tmp_path / "sites/site-1/report.html").exists()


def test_a_holiday_scores_nothing_and_moves_nothing():
    frame = series_frame(autoregressive(900, 0.5))
    model = simulate(forecast_job(predict="volatility", horizon=5), frame).model
    scorer = model.scorer()
    scorer.score(frame[:-1])
    assert scorer.score(frame[-1:].with_columns(v=pl.lit(None, pl.Float64))).is_empty()
    assert scorer.score(frame[-1:])["prediction"][0] == pytest.approx(model.predict(frame)["prediction"][-1])
    with pytest.warns(EsnfedWarning, match="too short to warm"):
        model.predict(frame[-1:])


def test_a_model_with_no_signal_says_so():
    run = simulate(forecast_job(), series_frame(autoregressive(2000, 1)), sites=3)
    assert run.record["notes"] == ['Validation found nothing more to learn, so the model is "no change".']


def test_each_simulated_site_can_have_its_own_column_names(accounts):
    shares = [accounts.filter(pl.col("account") % 3 == at) for at in range(3)]
    german = {"file": {"columns": {"bill": "Betrag"}}, "columns": [*accounts.drop("bill").columns, "Betrag"]}
    policies = [Policy.parse(german, "policy"), Policy(), Policy()]
    mixed = simulate(JOB, [shares[0].rename({"bill": "Betrag"}), *shares[1:]], policy=policies)
    assert mixed.metrics == simulate(JOB, shares).metrics


def test_resuming_refuses_entities_that_have_moved_on(accounts, tmp_path):
    simulate(JOB, accounts.filter(pl.col("account") <= 1000, pl.col("month") < 6), tmp_path)
    with pytest.raises(EsnfedError, match="later rows or other labels"):
        simulate(JOB | {"strategy": {"resume": str(tmp_path)}}, accounts)


def test_a_folder_that_cannot_be_written_is_refused_before_training(accounts, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(EsnfedError, match="Cannot write in"):
        simulate(JOB, accounts, tmp_path / "file" / "out", progress=pytest.fail)
