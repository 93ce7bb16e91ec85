import pytest


@pytest.fixture(scope="module", autouse=True)
def single_training_thread():
    """Train on one thread: the tests' models are so small that a second only adds overhead."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("merc.training.runs.count_cpu_cores", lambda: 1)
        patch.setattr("merc.training.finetuning.count_cpu_cores", lambda: 1)
        yield
