"""Experiments that explain a model. Each returns a `Report`."""
