"""Turns what a user names or hands over into models, data and methods."""
