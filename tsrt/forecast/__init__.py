"""Forecasting: the Forecaster, backtests and fine-tuning."""
