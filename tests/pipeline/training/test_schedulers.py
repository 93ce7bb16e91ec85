import pytest
import torch

from merc.training.schedulers import create_cosine_scheduler, create_linear_scheduler


def record_learning_rates(create_scheduler, total_steps, completed_steps=0):
    """Return each remaining step's learning rates, for base learning rates of 1 and 0.1."""
    optimizer = torch.optim.SGD(
        [{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in (1.0, 0.1)]
    )
    scheduler = create_scheduler(optimizer, total_steps, 0.5, completed_steps)
    learning_rates = []
    for _ in range(completed_steps, total_steps):
        learning_rates.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        scheduler.step()
    return learning_rates


@pytest.mark.parametrize(("create_scheduler", "multipliers"), [
    (create_linear_scheduler, [0.5, 0.75, 0.5, 0.25]),
    (create_cosine_scheduler, [0.36180, 0.52361, 0.34549, 0.09549]),
])  # fmt: skip
def test_scheduler_scales_every_parameter_group(create_scheduler, multipliers):
    expected = [pytest.approx([value, value / 10], rel=1e-4) for value in multipliers]
    assert record_learning_rates(create_scheduler, total_steps=4) == expected


@pytest.mark.parametrize("create_scheduler", [create_linear_scheduler, create_cosine_scheduler])
def test_resumed_scheduler_continues_the_uninterrupted_schedule(create_scheduler):
    expected = record_learning_rates(create_scheduler, total_steps=10)[3:]
    assert record_learning_rates(create_scheduler, total_steps=10, completed_steps=3) == expected
