"""Metrics, calibration, model selection, confidence intervals and the result types."""
