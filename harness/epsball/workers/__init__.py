"""Processes that share one job, through `torch.distributed`."""
