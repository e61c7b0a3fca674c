"""Attacks and models from other libraries. Each needs an extra, and imports it on use."""
