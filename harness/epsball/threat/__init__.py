"""Threats: which inputs an attack may use in place of a clean one."""
