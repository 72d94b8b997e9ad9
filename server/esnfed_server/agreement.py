"""A run's first step: filling in the keys that its job leaves to the data."""

from esnfed_core.data.agreement import agreed_in
from esnfed_core.tasks.forecast import Forecast
from esnfed_server.continual import EarlierRun
from esnfed_server.federation.federation import Federation
from esnfed_server.forecasting import agree_on_forecast


def agree_on_open_keys(federation: Federation, earlier: EarlierRun | None) -> list[str]:
    """Returns notes for the report. A resumed run keeps what the earlier one agreed."""
    task = federation.job.task
    if earlier is not None:
        federation.agree(agreed_in(earlier.model.study))
    elif isinstance(task, Forecast):
        return agree_on_forecast(federation, task)
    return []
