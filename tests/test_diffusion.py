import pytest
import torch

from eventframes.pipelines.diffusion.edm import apply_preconditioning, compute_karras_sigmas, compute_loss_weight
from eventframes.pipelines.diffusion.guidance import apply_classifier_free_guidance, apply_guides
from eventframes.pipelines.diffusion.samplers import SAMPLERS


def test_karras_sigmas():
    middle = ((700 ** (1 / 7) + 0.002 ** (1 / 7)) / 2) ** 7
    assert compute_karras_sigmas(3, 0.002, 700).tolist() == pytest.approx([700, middle, 0.002, 0], rel=1e-5)
    assert compute_karras_sigmas(1, 0.002, 700).tolist() == pytest.approx([700, 0])


def test_preconditioning_matches_formula():
    sigma = torch.tensor(4.0)
    estimate = apply_preconditioning(lambda x, level: x + level, torch.tensor(10.0), sigma, 3.0)
    assert estimate.item() == pytest.approx(9 / 25 * 10 + 12 / 5 * (2 + sigma.log().item() / 4))
    assert compute_loss_weight(sigma, 3.0).item() == pytest.approx(25 / 144)


def compute_gaussian_error(solver, steps):
    """For unit Gaussian data the denoiser is x / (1 + σ²), and x is proportional to √(1 + σ²)."""
    sigmas = compute_karras_sigmas(steps, 0.002, 80).tolist()
    return abs(SAMPLERS[solver](lambda x, sigma, step: x / (1 + sigma**2), torch.tensor(6401**0.5), sigmas) - 1).item()


@pytest.mark.parametrize(("solver", "error_ratio"), [("euler", 2), ("dpmpp_2m", 4)])
def test_solvers_converge_at_their_order(solver, error_ratio):
    assert compute_gaussian_error(solver, 50) / compute_gaussian_error(solver, 100) == pytest.approx(
        error_ratio, rel=0.15
    )
    assert compute_gaussian_error(solver, 100) < 0.03


def test_cfg_extrapolates_from_the_unconditional_estimate():
    denoise = apply_classifier_free_guidance(lambda x, *_: x + 3, lambda x, *_: x + 1, 1.5)
    assert denoise(torch.tensor(0.0), 1.0, 0) == 4


def test_guides_are_sorted_by_order_and_prepared_once():
    calls = []

    class Guide:
        def __init__(self, order):
            self.order = order

        def prepare(self, chunk):
            calls.append(chunk)

        def correct(self, estimate, sigma, step):
            calls.append(step.fraction)
            return 10 * estimate + self.order

    denoise = apply_guides(lambda x, *_: 0 * x, [Guide(2), Guide(1)], "chunk", 2)
    assert SAMPLERS["euler"](denoise, torch.tensor(5.0), [2.0, 1.0, 0.0]) == 12
    assert calls == ["chunk", "chunk", 0, 0, 1, 1]
