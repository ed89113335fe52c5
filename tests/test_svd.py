"""The full-size model, with small random weights."""

import os
import pickle
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from svd_reference import Reference, build_reference_stacks
from svd_samples import FULL_SIZE, write_svd
from synthetic_scenes import create_random_recording, select_keyframes, simulate_color_pan

from eventframes.pipelines.core.pixel_formats import convert_to_float
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Events, Recording
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.sequences import open_frames
from eventframes.pipelines.nn.checkpoints import read_tensors
from eventframes.pipelines.svd.model import SvdModel
from eventframes.pipelines.svd.options import SvdOptions
from eventframes.pipelines.video.guidance import ResidualGuidance
from eventframes.pipelines.video.model import Chunk
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video
from eventframes.pipelines.video.schedule import plan_chained_passes

CPU, SIZE = torch.device("cpu"), (32, 32)


def create_options(directory, **changes):
    files = (directory / name for name in ("svd", "unet.pth", "vae_event.pth", "resnet.pth"))
    return replace(SvdOptions(*files, "paper", "32x32"), **changes)


@pytest.fixture(scope="module")
def paper_model(svd_files):
    return SvdModel.load(create_options(svd_files), CPU)


@pytest.fixture(scope="module")
def clip():
    return simulate_color_pan(24)


def sample_frames(model, clip, frame_count, guides, **settings):
    voxels = voxelize(clip, times_us=clip.frames.t_us[1 : frame_count + 1], correct_sensor=False)
    return torch.stack(list(sample_video(model, voxels, guides=guides, **settings)))


def run_reference(directory, clip, start=0, size=SIZE, **settings):
    stacks = build_reference_stacks(clip.read(), clip.frames.t_us[start : start + 13], clip.height, clip.width)
    return Reference(directory)(stacks, size, **settings)


@pytest.mark.parametrize("keyframe_indices", [[], [1, 12], [1]], ids=["reconstruct", "interpolate", "predict"])
def test_paper_preset_matches_released_procedure(svd_files, paper_model, clip, keyframe_indices):
    keyframes = clip.frames.select_frames(keyframe_indices)
    guides = [ResidualGuidance(), *([KeyframeModulator(keyframes, mode="paper")] if keyframe_indices else [])]
    images = (torch.tensor(convert_to_float(frame)) for frame in keyframes)
    actual = sample_frames(paper_model, clip, 12, guides, seed=5)
    expected = run_reference(svd_files, clip, seed=5, **dict(zip(("first", "last"), images, strict=False)))
    assert (actual - expected).abs().max() < 1e-4 and expected.std() > 0.05
    if not keyframe_indices:
        assert (sample_frames(paper_model, clip, 12, [], seed=5) - expected).abs().max() > 1e-2


def test_a_long_clip_is_predicted_eleven_frames_at_a_time(svd_files, paper_model, clip):
    actual = sample_frames(paper_model, clip, 23, [], steps=6)
    first = run_reference(svd_files, clip, steps=6, guided_step_count=0)
    second = run_reference(svd_files, clip, 11, first=first[-1], steps=6, guided_step_count=0)
    assert (actual - torch.cat([first, second[1:]])).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("frame_count", "keyframes", "expected"),
    [
        (21, range(0, 21, 4), [range(9), range(8, 17), range(16, 21)]),
        (23, [0, 11, 22], [range(12), range(11, 23)]),
        (31, [0, 30], [[*range(11), 30], [*range(10, 21), 30], range(20, 31)]),
        (16, [2, 9], [range(10), range(4, 16)]),
        (16, [], [range(12), range(4, 16)]),
    ],
)
def test_chunks_end_on_keyframes(frame_count, keyframes, expected):
    passes = list(plan_chained_passes(np.arange(-1, frame_count), 12, list(keyframes)))
    assert [part.edges_us[1:].tolist() for part in passes] == list(map(list, expected))
    assert np.concatenate([part.edges_us[1:][part.output_slice] for part in passes]).tolist() == list(
        range(frame_count)
    )


@pytest.mark.parametrize("next_index", [13, 20])
def test_frames_at_the_end_of_a_chunk_depend_on_the_next_keyframe(paper_model, clip, next_index):
    def sample_with_gain(gain):
        frames = clip.frames.select_frames([1, 5, 9, next_index] if next_index == 13 else [1, next_index])
        images = [convert_to_float(frame) for frame in frames]
        images[-1] *= gain
        modulator = KeyframeModulator(replace(frames, load=images.__getitem__), mode="paper", check=False)
        return sample_frames(paper_model, clip, next_index, [modulator], steps=2)

    assert (sample_with_gain(1) - sample_with_gain(0.2))[9:11].abs().mean((1, 2, 3)).min() > 1e-4


def test_keyframe_at_the_recordings_start_is_not_conditioned_on_an_empty_window(paper_model, clip):
    voxels = voxelize(clip, times_us=clip.frames.t_us[:12], correct_sensor=False)
    actual, expected = (
        paper_model.prepare_condition(Chunk(voxels, edges_us)) for edges_us in (voxels.edges_us, voxels.edges_us[1:])
    )
    assert voxels.edges_us[0] == voxels.edges_us[1] and torch.equal(actual.token, expected.token)


def test_paper_preset_keeps_hot_pixels(paper_model, clip):
    hot = Events.create(np.full(999, 3), np.full(999, 4), 200 * np.arange(999), np.ones(999, int))
    noisy = Recording.create_from_events(Events.join([clip.read(), hot]), clip.width, clip.height)
    chunks = [Chunk(voxelize(noisy, correct_sensor=correct), clip.frames.t_us[:3]) for correct in (True, False)]
    fast = replace(paper_model, options=replace(paper_model.options, preset="fast"))
    assert torch.equal(*(paper_model.prepare_condition(chunk).events for chunk in chunks))
    assert not torch.equal(*(fast.prepare_condition(chunk).events for chunk in chunks))


def test_paper_preset_reconstructs_one_window_per_frame_interval(run_command, svd_files, tmp_path):
    clip = simulate_color_pan(9)
    write_recording(clip, tmp_path / "clip.h5")
    files = "--svd", svd_files / "svd", "--unet", svd_files / "unet.pth", "--event-encoder", "base"
    settings = "--preset", "paper", "--svd-size", "32x32", "--steps", 1, "--guidance", 0
    run_command("reconstruct", tmp_path / "clip.h5", *files, *settings, "-o", tmp_path / "out")
    assert np.array_equal(open_frames(tmp_path / "out", with_times=True).t_us, clip.frames.t_us[1:])


@pytest.mark.parametrize(
    ("sensor_size", "expected"), [((320, 448), (320, 448)), ((720, 1280), (280, 504)), ((346, 260), (440, 328))]
)
def test_default_size_keeps_the_aspect_ratio(sensor_size, expected):
    assert SvdOptions().compute_working_size(*sensor_size) == expected


def test_event_encoder_is_required_unless_base_is_specified(svd_files):
    with pytest.raises(InputError, match=r"unet\.pth: needs the event encoder .*vae_event\.pth"):
        SvdModel.load(create_options(svd_files, event_encoder=None), CPU)
    networks = SvdModel.load(create_options(svd_files, event_encoder="base"), CPU).module
    assert networks.event_encoder.encoder is networks.frame_encoder.encoder


def test_clip_preprocessing_matches_diffusers(svd_files, paper_model):
    from diffusers.pipelines.stable_video_diffusion.pipeline_stable_video_diffusion import _resize_with_antialiasing

    inputs_seen = []
    hook = paper_model.module.clip.register_forward_pre_hook(lambda _, inputs: inputs_seen.append(inputs[0]))
    for size in ((320, 448), (768, 1280)):
        stack = torch.randn(1, 3, *size)
        paper_model.module.embed_stack(stack)
        expected = ((_resize_with_antialiasing(stack, (224, 224))[0, 0] + 1) / 2 - 0.48145466) / 0.26862954
        assert torch.allclose(inputs_seen[-1][0, 0], expected, atol=1e-4)
    hook.remove()


def test_checkpointing_activates_on_low_memory_and_preserves_results(paper_model, clip, monkeypatch):
    results, calls = [], []
    block = paper_model.decoder.up_blocks[-1].resnets[0].inner
    hook = block.register_forward_pre_hook(lambda *_: calls.append(len(results)))
    for free_bytes in (10**12, 1000):
        monkeypatch.setattr("eventframes.pipelines.svd.model.get_free_bytes", lambda device, size=free_bytes: size)
        results.append(sample_frames(paper_model, clip, 12, [ResidualGuidance()], steps=2))
    hook.remove()
    assert calls == [0, 1, 1] and (results[0] - results[1]).abs().max() < 1e-4


def test_guidance_works_after_weights_are_moved_in_inference_mode(svd_files, paper_model, clip):
    moved = SvdModel.load(create_options(svd_files), CPU)
    with torch.inference_mode():
        moved.module.double().float()
        result = sample_frames(moved, clip, 4, [ResidualGuidance()], steps=2)
    assert torch.allclose(result, sample_frames(paper_model, clip, 4, [ResidualGuidance()], steps=2), atol=1e-5)


@pytest.mark.parametrize(("size", "space"), [("40x56", "frame"), ("Sensor", "latent")])
@pytest.mark.parametrize("mode", ["tracked", "paper"])
def test_fast_preset_applies_both_guides_to_long_resized_clip(svd_files, clip, size, space, mode):
    fast = SvdModel.load(create_options(svd_files, preset="fast", resnet=None, size=size), CPU)
    modulator = KeyframeModulator(clip.frames.select_frames([1, 9, 14]), mode=mode)
    plain, with_guidance = (
        sample_frames(fast, clip, 14, [modulator, *extra_guides], steps=2)
        for extra_guides in ([], [ResidualGuidance(space=space)])
    )
    assert with_guidance.shape == (14, clip.height, clip.width, 3)
    assert with_guidance.isfinite().all() and not torch.equal(plain, with_guidance)
    assert torch.equal(with_guidance[8], torch.tensor(convert_to_float(clip.frames.load(9)))) == (mode == "tracked")


def test_command_with_safetensors_matches_function_output(run_command, svd_files, paper_model, clip, tmp_path):
    files = []
    for option, name in (("--unet", "unet"), ("--event-encoder", "vae_event"), ("--resnet", "resnet")):
        save_file(torch.load(svd_files / f"{name}.pth", weights_only=True), tmp_path / f"{name}.safetensors")
        files += option, tmp_path / f"{name}.safetensors"
    write_recording(select_keyframes(clip, [1, 12]), tmp_path / "clip.h5")
    settings = "--svd", svd_files / "svd", "--preset", "paper", "--svd-size", "32x32", "--steps", 3, "--device", "cpu"
    run_command("interpolate", tmp_path / "clip.h5", *files, *settings, "-o", tmp_path / "out")
    guides = [ResidualGuidance(), KeyframeModulator(clip.frames.select_frames([1, 12]), mode="paper")]
    expected = sample_frames(paper_model, clip, 12, guides, steps=3)
    assert np.abs(convert_to_float(np.stack(list(open_frames(tmp_path / "out")))) - expected.numpy()).max() < 0.51 / 255


def rewrite_checkpoint(change):
    return lambda path: torch.save(change(torch.load(path, weights_only=True)), path)


def modify_first_tensor(change):
    return rewrite_checkpoint(lambda tensors: tensors | {name: change(value) for name, value in [*tensors.items()][:1]})


@pytest.mark.parametrize(
    ("name", "corrupt", "cause"),
    [
        ("unet.pth", rewrite_checkpoint(lambda state: state | {"extra.weight": torch.ones(1)}), "unknown extra.weight"),
        ("unet.pth", rewrite_checkpoint(lambda state: dict([*state.items()][1:])), "lacks down_blocks.0.attentions.0"),
        ("unet.pth", modify_first_tensor(lambda value: value[1:]), "wrong shape for down_blocks"),
        ("unet.pth", modify_first_tensor(lambda value: value / 0), "is not finite"),
        ("unet.pth", lambda path: shutil.copy(path.with_name("resnet.pth"), path), "is not a fine-tuned U-Net"),
        ("vae_event.pth", lambda path: path.write_bytes(path.read_bytes()[:5000]), "is truncated"),
        ("vae_event.pth", lambda path: path.unlink(), "no such file"),
        ("resnet.pth", rewrite_checkpoint(lambda tensors: {"model": tensors}), "not a plain state dict"),
        ("resnet.pth", lambda path: path.write_bytes(pickle.dumps(SimpleNamespace(), 2)), "objects other than tensors"),
        ("svd", lambda path: shutil.rmtree(path / "vae"), "not SVD in diffusers' layout"),
        ("svd/vae", lambda path: (path / "diffusion_pytorch_model.safetensors").write_bytes(b"x"), "cannot be loaded"),
    ],
)
def test_invalid_model_file_is_rejected_with_its_name(svd_files, tmp_path, name, corrupt, cause):
    directory = shutil.copytree(svd_files, tmp_path / "copy")
    corrupt(directory / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        SvdModel.load(create_options(directory), CPU)


@pytest.mark.parametrize("protocol", [2, 4])
def test_legacy_checkpoint_error_has_the_conversion_command(tmp_path, protocol):
    path = tmp_path / "old.pth"
    torch.save({"weight": torch.ones(2)}, path, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"old\.pth: has torch's legacy .* python -c .*torch\.save.* new\.pth"):
        read_tensors(path)


def test_svd_without_event_fine_tuning_is_rejected(svd_files):
    for unet in (None, svd_files / "svd/unet/diffusion_pytorch_model.fp16.safetensors"):
        with pytest.raises(InputError, match="was not trained on events"):
            SvdModel.load(create_options(svd_files, unet=unet), CPU)


def test_uncached_model_and_missing_resnet_are_reported(svd_files, clip):
    with pytest.raises(InputError, match="is not downloaded"):
        SvdModel.load(create_options(svd_files, base="nobody/no-such-model"), CPU)
    with pytest.raises(InputError, match=r"needs resnet\.pth"):
        sample_frames(
            SvdModel.load(create_options(svd_files, resnet=None), CPU), clip, 3, [ResidualGuidance()], steps=1
        )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ((), "not SVD in diffusers"),
        (("--preset", "paper"), "or the fast preset"),
        (("--svd-size", "sensor"), "1280×768"),
    ],
)
def test_memory_check_for_1280x720_in_8_gb_runs_before_loading(
    run_failing_command, tmp_path, monkeypatch, settings, cause
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=8 << 30))
    write_recording(create_random_recording(width=1280, height=720), tmp_path / "hd.h5")
    files = "--svd", tmp_path, "--unet", "unet.pth", "--event-encoder", "base", "-o", tmp_path / "out.mp4"
    settings += "--precision", "float16", "--device", "cpu"
    assert cause in run_failing_command("reconstruct", tmp_path / "hd.h5", *files, *settings)


@pytest.mark.skipif(not os.environ.get("EVENTFRAMES_SLOW_TESTS"), reason="takes minutes, 12 GB of memory and 7 of disk")
def test_released_checkpoint_layout_runs_in_full_size_architecture(tmp_path, clip):
    directory = write_svd(tmp_path, FULL_SIZE)
    model = SvdModel.load(create_options(directory, size="64x64"), CPU)
    tuned = torch.load(directory / "unet.pth", weights_only=True, mmap=True)
    assert round(sum(item.numel() for item in model.module.unet.parameters()) / 1e6) == 1525
    assert round(sum(item.numel() for item in tuned.values()) / 1e6) == 398
    assert all(torch.equal(model.module.unet.get_parameter(name), value) for name, value in tuned.items())
    frames = sample_frames(
        model, clip, 12, [ResidualGuidance(), KeyframeModulator(clip.frames.select_frames([1]), mode="paper")], steps=2
    )
    assert frames.shape == (12, clip.height, clip.width, 3) and frames.isfinite().all() and frames.std() > 0.01
