"""Regression, classification, feature construction, forecasting and dynamics, on NumPy arrays."""
