"""Measuring a model on held-out orders."""
