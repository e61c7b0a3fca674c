"""The default suite."""
