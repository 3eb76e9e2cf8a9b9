"""Markov SGD on recorded time series."""
