"""Defenses that act at test time: transformations in front of a model, and detectors beside it."""
