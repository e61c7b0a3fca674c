import json
import os
import socket
import subprocess
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist
from troubles import SHARD, data, network, noisy_step, same, write_data

import epsball
from epsball import EpsballError
from epsball.workers import cluster
from epsball.workers.team import WorkerError
from specimens import evaluate

MODEL, DATA = network(), data()


def run(attack, **settings):
    return evaluate(MODEL, DATA, attacks=attack, shard_size=SHARD, **settings)


def with_both_workers(folder, then=None):
    """`noisy_step`, but the leader waits until the other worker has taken a shard."""
    leader, mark = os.getpid(), folder / "joined"

    def attack(model, x, y, threat):
        if os.getpid() != leader:
            mark.touch()
            then and then()
        for _ in range(3000):
            if mark.exists():
                return noisy_step(model, x, y, threat)
            time.sleep(0.02)
        raise TimeoutError

    attack.__name__ = noisy_step.__name__  # Its draws come from its name.
    return attack


def test_two_workers_give_one_workers_result(tmp_path):
    shared = run(with_both_workers(tmp_path), workers=2)
    assert same(shared, run(noisy_step)) and not shared.flags
    assert torch.get_num_threads() == 1 and not dist.is_initialized()


def test_a_worker_that_dies_is_named_and_the_next_run_completes(tmp_path):
    attack = with_both_workers(tmp_path, then=lambda: os._exit(0))
    with pytest.raises(EpsballError, match=r"Worker 1 died \(exit status 0"):
        run(attack, workers=2, out=tmp_path / "run")
    assert 1 <= len(list(tmp_path.glob("run/outcomes/*"))) < 6
    assert not (tmp_path / "run/record.json").exists()
    assert same(run(attack, out=tmp_path / "run"), run(noisy_step))


@pytest.mark.parametrize("workers", [0, -1, 1.5, "two", 10**6])
def test_a_bad_count_is_refused(workers):
    with pytest.raises(EpsballError, match="workers is from 1"):
        run(noisy_step, workers=workers)


def test_what_cannot_be_sent_is_named():
    model = network()
    model.lock = threading.Lock()
    with pytest.raises(EpsballError, match="cannot be sent to the workers"):
        evaluate(model, DATA, workers=2)


def test_a_failure_reaches_the_others_and_silence_counts_as_death(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "BEAT", 0)
    monkeypatch.setattr(cluster, "SILENCE", 0.05)
    store = dist.FileStore(str(tmp_path / "store"))
    leader, other = (cluster.ClusterCrew(store, rank, 2) for rank in (0, 1))
    store.add("beats/1", 1)
    with pytest.raises(WorkerError, match="Worker 1 died, or"):
        leader.meet()
    with pytest.raises(EpsballError), other.reporting():
        raise EpsballError("It is broken.")
    with pytest.raises(WorkerError, match=r"Worker 1 stopped\. It is broken"):
        leader.meet()


def test_two_nodes_under_torchrun_give_one_workers_result(tmp_path):
    file = write_data(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    command = "-m epsball evaluate troubles:network --eps 0.03 --attack pgd:steps=3 --json"
    options = ["--shard-size", "1", "--dataset", file, "--out", tmp_path / "run"]
    nodes = [
        subprocess.Popen(
            [sys.executable, *launch.split(), "--node-rank", rank, *command.split(), *options],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    printed = [node.communicate(timeout=120)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0] and not printed[1]
    alone = epsball.evaluate(
        MODEL, file, eps=0.03, attacks="pgd:steps=3", shard_size=1, out=tmp_path / "alone"
    )
    assert json.loads(printed[0])["robust_accuracy"] == alone.robust_accuracy
    assert json.loads((tmp_path / "run/record.json").read_text())["shards"] == alone.record.shards
