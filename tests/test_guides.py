"""The paper's equations, on a toy model with closed-form results."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from synthetic_scenes import create_random_recording, render_red_disk, simulate_recording

from eventframes.pipelines.diffusion.guidance import Step
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Frames
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.video.deviation import DeviationGuide
from eventframes.pipelines.video.guidance import ResidualGuidance, ResidualGuide
from eventframes.pipelines.video.model import Chunk, GuidanceScale
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video

ONLY_STEP = Step(0, 1)


@dataclass
class ToyModel:
    """One pixel. Its decoder is a convolution that doubles, and every frame should be 0.5 brighter than the last."""

    decoder: torch.nn.Module
    guidance = GuidanceScale(step=0.1, latent_step=0.1)
    device, precision = torch.device("cpu"), "float32"

    def decode(self, latents):
        return self.decoder(latents)

    decode_output = decode

    def encode(self, frames):
        return frames[:, :1] / 2

    def predict_residual(self, chunk, frames):
        return torch.full_like(frames[1:], 0.5)


def create_toy_model():
    decoder = torch.nn.Conv2d(1, 3, 1, bias=False).requires_grad_(False)
    decoder.weight.fill_(2)
    return ToyModel(decoder)


def create_latents(*values):
    return torch.tensor(values).view(-1, 1, 1, 1)


def apply_guidance(model, estimate, **settings):
    guide = ResidualGuide(ResidualGuidance(**settings), model)
    guide.prepare(None)
    return guide.correct(estimate, 1.0, ONLY_STEP).flatten().tolist()


def test_equation_7():
    # Frames 0, 2, 1.2 change by +2 and −0.8, which is above and below 0.5. The loss's slope by frame is
    # −1, 1 + 1, −1, and each latent moves three channels by 2.
    expected = [0 + 0.1 * 6, 1 - 0.1 * 12, 0.6 + 0.1 * 6]
    assert apply_guidance(create_toy_model(), create_latents(0, 1, 0.6)) == pytest.approx(expected)
    assert apply_guidance(create_toy_model(), create_latents(0, 1, 0.6), strength=0.5) == pytest.approx([0.3, 0.4, 0.9])


def test_in_latent_space_the_residual_is_encoded_and_the_decoder_is_left_out():
    # The latents should change by 0.25, so a change of 0.3 is too much though it is under 0.5.
    assert apply_guidance(create_toy_model(), create_latents(0, 0.3, 0.5), space="latent") == pytest.approx(
        [0.1, 0.1, 0.6]
    )


@pytest.mark.parametrize(
    ("chunk", "expected"),
    [
        # Changes of 0.6 should be 0.5, so contrast falls by a sixth about the mean, and nothing is left to step.
        (Chunk(None, None), [0.1, 0.6, 1.1]),
        # Tracked keyframes keep their contrast. Each change is 0.1 too much, so the ends move in by one step.
        (Chunk(None, None, propagated=[]), [0.1 * 0.5, 0.6, 1.2 - 0.1 * 0.5]),
        # After a join, the shared frame takes the earlier chunk's level before that step.
        (Chunk(None, None, overlap_frame=(0, torch.full((3, 1, 1), 0.2))), [0.25, 0.8, 1.35]),
    ],
)
def test_guidance_after_decoding(chunk, expected):
    model = create_toy_model()
    model.guidance = GuidanceScale(step=0.1, latent_step=0.1, tolerance=0.2, after_decoding=True)
    guide = ResidualGuide(ResidualGuidance(), model)
    guide.prepare(chunk)
    with torch.inference_mode():
        estimate = guide.correct(create_latents(0, 0.3, 0.6), 1.0, ONLY_STEP)
        assert guide.correct_output(model.decode_output(estimate))[:, 0].flatten().tolist() == pytest.approx(
            expected, abs=1e-4
        )


def test_guidance_works_on_weights_and_latents_made_in_inference_mode():
    with torch.inference_mode():
        assert apply_guidance(create_toy_model(), create_latents(0, 1, 0.6)) == pytest.approx([0.6, -0.2, 1.2])


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [2, 2, 2]),
        ("falling", [2, 1, 0]),
        ("rising", [0, 1, 2]),
        ("exponential", [2, 2 * math.exp(-2.5), 2 * math.exp(-5)]),
    ],
)
def test_guidance_schedules(schedule, expected):
    guidance = ResidualGuidance(2, schedule)
    assert [guidance.compute_strength(Step(k, 9)) for k in range(9)] == pytest.approx([0] * 6 + expected)
    assert guidance.compute_strength(ONLY_STEP) == 2
    assert [ResidualGuidance(1, "constant").compute_strength(Step(k, 30)) for k in (19, 20)] == [0, 1]


def test_guidance_lowers_the_residual_loss_of_the_built_in_model(model):
    recording = simulate_recording(render_red_disk(pan=2))
    voxels, modulator = (
        voxelize(recording, times_us=recording.frames.t_us),
        KeyframeModulator(recording.frames.select_frames([0])),
    )
    plain, guided_frames = (
        torch.stack(list(sample_video(model, voxels, guides=guides))).movedim(-1, 1)
        for guides in ([modulator], [ResidualGuidance(), modulator])
    )
    with torch.no_grad():
        residuals = model.predict_residual(Chunk(voxels, voxels.edges_us), plain.to(model.device)).cpu()
    before, after = ((frames[1:].diff(dim=0) - residuals[1:]).abs().sum() for frames in (plain, guided_frames))
    assert after < 0.8 * before


def apply_modulation(keys, estimate, sigma, overlap=None, **settings):
    """`keys` maps a frame index to its luma."""
    voxels = voxelize(create_random_recording(width=1, height=1), times_us=10_000 * np.arange(1, len(estimate) + 1))
    images = np.float32(list(keys.values())).reshape(-1, 1, 1)
    modulator = KeyframeModulator(Frames(10_000 * (np.array(list(keys)) + 1), images.__getitem__), **settings)
    guide = DeviationGuide(create_toy_model(), modulator, modulator.select_keyframes(voxels))
    guide.prepare(Chunk(voxels, voxels.edges_us, overlap_frame=overlap))
    return guide.correct(estimate, sigma, ONLY_STEP).flatten().tolist()


def test_equation_10():
    # The keyframes encode to 0.4 and 0.1, so the deviations are +0.3 and −0.5. With σ = ln 4 their mean gets 3/4.
    result = apply_modulation({0: 0.8, 3: 0.2}, create_latents(0.1, 0.2, 0.4, 0.6), math.log(4))
    assert result == pytest.approx([0.025, 0.125, 0.325, 0.525])


def test_equation_12():
    assert apply_modulation({0: 0.8}, create_latents(0.1, 0.2, 0.4), math.log(2)) == pytest.approx([0.25, 0.35, 0.55])


def test_paper_mode_prediction_never_looks_ahead():
    result = apply_modulation({1: 0.8, 3: 0.2}, create_latents(0.1, 0.2, 0.4, 0.6, 0.7), 50, predict=True)
    assert result == pytest.approx([0.1, 0.4, 0.6, 0.1, 0.2])


def test_a_long_clip_continues_from_the_overlap_frame():
    overlap = 0, torch.full((3, 1, 1), 0.6)
    assert apply_modulation({-1: 0.9}, create_latents(0.1, 0.2), 50, overlap) == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("falling", 0.75), ("rising", 0.25), ("linear-falling", 0.9), ("linear-rising", 0.1), ("constant", 0.5)],
)
def test_table_10(schedule, expected):
    assert KeyframeModulator(None, schedule=schedule).compute_weight(math.log(4), Step(1, 11)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("settings", [{"strength": -1}, {"strength": math.nan}, {"share": 0}, {"space": "pixel"}])
def test_invalid_guidance_is_rejected(settings):
    with pytest.raises(InputError, match="guidance"):
        ResidualGuidance(**settings)
