"""The model as the harness and its plugins see it."""
