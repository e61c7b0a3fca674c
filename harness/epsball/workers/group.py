"""A team as a `torch.distributed` process group, for work that goes in step."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import torch
import torch.distributed as dist
from torch import Tensor

from epsball.errors import EpsballError
from epsball.workers.team import Crew, Team


@contextmanager
def in_step(team: Team, device: torch.device) -> Iterator[None]:
    if not isinstance(team, Crew):
        yield
        return
    # Forming a group would wait for ever for a worker that has died.
    team.meet()
    team.hear()
    if theirs := dist.is_initialized():
        if not team.all_return:
            raise EpsballError("torch.distributed is in use here, so give workers='torchrun'.")
    else:
        _form(team, device)
    try:
        with team.reporting():
            yield
    finally:
        if not theirs:
            dist.destroy_process_group()


def total(team: Team, values: Tensor) -> Tensor:
    """The sum of every worker's `values`."""
    if team.size > 1:
        dist.all_reduce(values := values.clone(memory_format=torch.contiguous_format))
    return values


def follow_leader_(team: Team, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if team.size > 1 else ():
        dist.broadcast(tensor, 0)


def _form(team: Crew, device: torch.device) -> None:
    # NCCL refuses two workers on one GPU.
    own_gpu = device.type == "cuda" and (team.all_return or team.size <= torch.cuda.device_count())
    with nullcontext() if team.all_return else _on_loopback():
        dist.init_process_group(
            "nccl" if own_gpu else "gloo",
            store=dist.PrefixStore("group", team.store),
            rank=team.rank,
            world_size=team.size,
            device_id=device if own_gpu else None,
        )


@contextmanager
def _on_loopback() -> Iterator[None]:
    """So that workers on one machine listen on no network, unless the user has chosen one."""
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    unset = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"} - os.environ.keys() if loopback else set()
    os.environ.update(dict.fromkeys(unset, loopback[0]))
    try:
        yield
    finally:
        for key in unset:
            del os.environ[key]
