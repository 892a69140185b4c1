"""Optimize the constants of formulas whose structure is given."""
