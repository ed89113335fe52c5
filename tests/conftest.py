import os
from pathlib import Path

import pytest

from eventframes.pipelines.cli.main import main
from eventframes.pipelines.core.assets import SAMPLE
from eventframes.pipelines.formats.recordings import open_recording


@pytest.fixture(scope="session")
def data():
    """The directory of public recordings, which the repository does not include."""
    if not os.environ.get("EVENTFRAMES_TEST_DATA"):
        pytest.skip("EVENTFRAMES_TEST_DATA is not set")
    return Path(os.environ["EVENTFRAMES_TEST_DATA"])


@pytest.fixture(scope="session")
def sample():
    return open_recording(SAMPLE)


@pytest.fixture(scope="session")
def model():
    from eventframes.pipelines.video.compact import CompactModel

    return CompactModel.load()


@pytest.fixture(scope="session")
def svd_files(tmp_path_factory):
    from svd_samples import write_svd

    return write_svd(tmp_path_factory.mktemp("svd"))


@pytest.fixture
def run_command(capsys):
    """Runs a command that must succeed, and returns its standard output."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def run_failing_command(capsys):
    """Runs a command that must fail with one error line, and returns that line."""

    def run(*arguments):
        assert main(list(map(str, arguments))) == 1
        *warnings, line = capsys.readouterr().err.splitlines()
        assert all(warning.startswith("Note: ") for warning in warnings)
        return line

    return run
