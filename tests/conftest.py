import os

import pytest
import torch
from hypothesis import settings

torch.set_num_threads(1)
settings.register_profile("epsball", derandomize=True, deadline=None, database=None)
settings.load_profile("epsball")


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """Keeps the tests, and the processes that they start, away from the user's data and state."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("EPSBALL_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("COLUMNS", "120")
        for name in {"FORCE_COLOR", "TTY_COMPATIBLE"} & os.environ.keys():
            patch.delenv(name)
        yield


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process. Returns its exit code, stdout and stderr."""
    from epsball.cli import main

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return (stopped.value.code or 0, *capfd.readouterr())

    return run
