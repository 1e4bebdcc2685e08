import pytest

from cursorkit.change.apply import applying


@pytest.fixture(autouse=True)
def _quick(quick_writes):
    pass


@pytest.fixture
def stop(run, monkeypatch):
    """Runs a command, and interrupts it before the first step that `is_due`."""

    def run_until(is_due, *command):
        run_step = applying._run_step

        def stopping(journal, number, step, *others):
            if is_due(step):
                raise KeyboardInterrupt
            run_step(journal, number, step, *others)

        with monkeypatch.context() as patch:
            patch.setattr(applying, "_run_step", stopping)
            run(*command, "--yes", code=130)

    return run_until
