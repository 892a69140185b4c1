"""Time series forecasting with a one-step formula that is applied recursively."""

from vgp.tasks.forecasting.fitting import ForecastOptions, fit_forecast
from vgp.tasks.forecasting.model import ForecastModel

__all__ = ["ForecastModel", "ForecastOptions", "fit_forecast"]
