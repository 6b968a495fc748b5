"""Whole models on tally's engine."""

import captures
import pytest

pytestmark = pytest.mark.usefixtures("notebook")


@pytest.mark.parametrize("name", captures.MODELS)
def test_a_model_agrees_with_pytorch_in_loss_every_gradient_and_five_steps(name):
    case = captures.MODELS[name]()
    captures.without_chance(case.model)
    for steps, rate, tolerance in [(1, 1, 1e-3), (5, 1e-4, 1e-2)]:
        optimizer = captures.sgd(rate, momentum=0.5)
        wanted, losses = captures.train_in_pytorch(case, optimizer, steps, 4)
        got, own_losses, _ = captures.train_captured(case, optimizer, steps, 4)
        assert own_losses == pytest.approx(losses, rel=tolerance / 10)
        captures.assert_moved_alike(case.model, got, wanted, tolerance)
