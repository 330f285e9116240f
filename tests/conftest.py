import os
import signal

import pytest

# The tests run in a process for each core, so threads within one would only compete.
for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(name, "1")

# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def run(capsys):
    """Runs a `mogp` command in this process, checks its exit code, and gives what it printed."""
    from mogp.cli import main  # NumPy must load after the thread counts are set

    def run(command, *more, code=0):
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *map(str, more)])
        captured = capsys.readouterr()
        assert stop.value.code == code, captured.err
        return captured

    return run
