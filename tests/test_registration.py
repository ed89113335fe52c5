import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from synthetic_scenes import create_random_recording, render_steady_pan, simulate_recording, sum_polarities

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Frames
from eventframes.pipelines.events.view import reproject_recording
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.registration.calibration import read_calibration
from eventframes.pipelines.registration.cameras import Camera, apply_homography
from eventframes.pipelines.registration.register import register_recording


def create_pixel_grid(width, height):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).astype(float)


def warp_frames(frames, matrix, size):
    """Warp with Pillow, independently of the code under test. Pillow's pixel centers are at half-integers."""
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    shifted = half @ matrix @ np.linalg.inv(half)
    options = size, Image.Transform.PERSPECTIVE, (shifted / shifted[2, 2]).ravel()[:8], Image.Resampling.BILINEAR
    return Frames(frames.t_us, lambda index: np.asarray(Image.fromarray(frames.load(index)).transform(*options)))


def assert_recovers(recording, matrix, size):
    result = register_recording(recording, warp_frames(recording.frames, matrix, size))
    expected = apply_homography(matrix, create_pixel_grid(*size))
    valid = ((expected > 0) & (expected < (recording.width, recording.height))).all(-1)
    assert (
        np.linalg.norm(apply_homography(result.homography, create_pixel_grid(*size)) - expected, axis=-1)[valid].max()
        < 0.5
    )
    return result


def test_a_mirror_and_homography_are_recovered(sample):
    result = assert_recovers(sample, np.array([[-0.55, 0.04, 300], [0.03, 0.56, 2], [5e-5, -8e-5, 1]]), (512, 320))
    assert ", mirrored" in result.recording.notes[-1]
    assert 270 < result.recording.width < 300 and result.overlay.shape[1] == result.recording.width


@pytest.mark.parametrize("name", ["unie2f_bull", "unie2f_horse"])
def test_a_mirror_and_homography_are_recovered_on_public_clips(data, name):
    matrix = np.array([[-0.62, 0.05, 428], [0.04, 0.6, 8], [4e-5, -6e-5, 1]])
    assert_recovers(open_recording(data / f"clips/{name}.h5"), matrix, (640, 480))


def test_frames_of_another_scene_are_rejected(sample):
    with pytest.raises(InputError, match="do not match the events"):
        register_recording(sample, Frames(sample.frames.t_us, render_steady_pan(7).__getitem__))


def test_a_magnified_view_has_no_holes_as_voxels_or_as_events():
    recording = create_random_recording(20_000)
    view = reproject_recording(recording, ((create_pixel_grid(40, 24) - 0.5) / 2).astype(np.float32), "doubled")
    assert np.array_equal(sum_polarities(view), sum_polarities(recording).repeat(2, 0).repeat(2, 1))
    actual, sensor_counts = (v.compute_counts(v.edges_us).sum((0, 1, 4)) for v in (voxelize(view), voxelize(recording)))
    expected = np.asarray(Image.fromarray(sensor_counts).resize((40, 24), Image.Resampling.BILINEAR))
    assert np.allclose(actual[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-3)


def test_distortion_follows_the_published_formulas_and_inverts():
    point = np.array([[0.3, 0.4]])
    plain = Camera(np.eye(3), np.array([-0.2, 0.1, 0.01, -0.02, 0.05]))
    gain = 1 - 0.2 * 0.25 + 0.1 * 0.25**2 + 0.05 * 0.25**3
    assert plain.distort(point)[0] == pytest.approx([0.3 * gain + 0.0024 - 0.0086, 0.4 * gain + 0.0057 - 0.0048])
    fisheye, angle = Camera(np.eye(3), np.array([0.1, 0, 0, 0]), fisheye=True), np.arctan(0.5)
    assert fisheye.distort(point) == pytest.approx(point * (angle + 0.1 * angle**3) / 0.5)
    for camera in (plain, fisheye):
        assert camera.undistort(camera.distort(point)) == pytest.approx(point)


STEREO = {
    "M1": [200, 0, 96, 0, 200, 64, 0, 0, 1],
    "D1": [0, 0, 0, 0, 0],
    "M2": [100, 0, 48, 0, 100, 32, 0, 0, 1],
    "D2": [-0.1, 0, 0, 0, 0],
    "R": [1, 0, 0, 0, 1, 0, 0, 0, 1],
    "T": [0.1, 0, 0],
}
KALIBR = """
cam0:
  camera_model: pinhole
  intrinsics: [100, 100, 48, 32]
  distortion_model: radtan
  distortion_coeffs: [-1e-1, 0, 0, 0]
  resolution: [96, 64]
cam1:
  T_cn_cnm1:
  - [1, 0, 0, -0.1]
  - [0, 1, 0, 0]
  - [0, 0, 1, 0]
  - [0, 0, 0, 1]
  camera_model: pinhole
  intrinsics: [200, 200, 96, 64]
  distortion_model: radtan
  distortion_coeffs: [0, 0, 0, 0]
  resolution: [192, 128]
"""
DSEC = """
intrinsics:
  cam0: {camera_matrix: [100, 100, 48, 32], resolution: [96, 64], distortion_model: radtan,
         distortion_coeffs: [-0.1, 0, 0, 0]}
  camRect0: {camera_matrix: [80, 80, 48, 32], resolution: [96, 64]}
  cam1: {camera_matrix: [200, 200, 96, 64], resolution: [192, 128], distortion_model: radtan,
         distortion_coeffs: [0, 0, 0, 0]}
  camRect1: {camera_matrix: [160, 160, 96, 64], resolution: [192, 128]}
extrinsics:
  T_10: [[1, 0, 0, -0.1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
  R_rect0: [[-1, 0, 0], [0, -1, 0], [0, 0, 1]]
  R_rect1: [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
"""
CALIBRATIONS = {
    "euroc names": KALIBR.replace("radtan", "radial-tangential").replace("_coeffs", "_coefficients"),
    "kalibr": KALIBR,
    "kalibr from a web page": "```yaml" + KALIBR.replace("\n  ", "\n\t", 3).replace(": ", ":\u00a0") + "```",
    "json with a comment and a trailing comma": "// rig\n" + json.dumps(STEREO, separators=",:")[:-1] + ",}",
    "kalibr from Windows": "\ufeff" + KALIBR.replace("\n", "\r\n"),
    "yaml": "%YAML:1.0\n---\n" + "".join(f"{k}: !!opencv-matrix\n   dt: d\n   data: {v}\n" for k, v in STEREO.items()),
    "xml": '<?xml version="1.0"?>\n<opencv_storage>'
    + "".join(f"<{k}><dt>d</dt><data>\n{' '.join(map(str, v))}</data></{k}>" for k, v in STEREO.items())
    + "</opencv_storage>",
    "json": json.dumps({k.replace("M", "camera_matrix_"): {"data": v} for k, v in STEREO.items()}, indent="\t"),
}


@pytest.mark.parametrize("kind", CALIBRATIONS)
def test_calibration_formats_parse_to_the_same_rig(kind, tmp_path):
    (tmp_path / "rig").write_bytes(CALIBRATIONS[kind].encode())
    rig = read_calibration(tmp_path / "rig", (96, 64))
    # The frame pixel's ray is x = 0.25; at a distance of 2 the baseline adds 0.05, and distortion then scales it.
    assert rig.map_pixels(np.array([146.0, 64.0]), distance=2) == pytest.approx([48 + 30 * (1 - 0.1 * 0.09), 32])


@pytest.mark.parametrize(
    ("model", "coefficients", "gain"),
    [
        ("plumb_bob", "0, 0, 0, 0, 0.8", 1 + 0.8 * 0.25**3),
        ("rational_polynomial", "0.2, 0, 0, 0, 0, 0.4, 0.8, 1.6", 1.05 / (1 + 0.1 + 0.05 + 0.025)),
    ],
)
def test_camchain_applies_ros_distortion_models(model, coefficients, gain, tmp_path):
    (tmp_path / "rig.yaml").write_text(KALIBR.replace("radtan", model).replace("-1e-1, 0, 0, 0", coefficients))
    rig = read_calibration(tmp_path / "rig.yaml", (96, 64))
    assert rig.map_pixels(np.array([196.0, 64.0])) == pytest.approx([48 + 50 * gain, 32])


@pytest.mark.parametrize(
    ("cameras", "frame_pixel", "expected"),
    [
        # Each frame pixel is the ray x = 0.25 of cam1, which is x = 0.3 of cam0 at a distance of 2.
        ("cam0 cam1", [146, 64], [48 + 30 * (1 - 0.1 * 0.09), 32]),
        ("cam0, CAMRECT1", [96, 104], [48 + 30 * (1 - 0.1 * 0.09), 32]),
        ("camRect0 camRect1", [96, 104], [48 - 24, 32]),
    ],
)
def test_dsec_calibration_maps_any_pair(cameras, frame_pixel, expected, tmp_path):
    (tmp_path / "cam_to_cam.yaml").write_text(DSEC)
    rig = read_calibration(tmp_path / "cam_to_cam.yaml", (96, 64), cameras)
    assert rig.map_pixels(np.array(frame_pixel, float), distance=2) == pytest.approx(expected)


def test_registration_keeps_the_bayer_pattern_only_on_the_sensor():
    view = reproject_recording(
        replace(create_random_recording(), bayer_pattern="RGGB"),
        create_pixel_grid(20, 12).astype(np.float32) + 1,
        "shifted",
    )
    assert view.bayer_pattern is None and view.view.sensor.bayer_pattern == "RGGB"


def test_a_calibration_registers_without_frames(tmp_path):
    (tmp_path / "rig.yaml").write_text(KALIBR.replace("-1e-1", "0"))
    recording = simulate_recording(render_steady_pan(4))
    no_frames = recording.frames.slice_by_time(0, 0)
    assert np.array_equal(
        sum_polarities(register_recording(recording, no_frames, tmp_path / "rig.yaml").recording),
        sum_polarities(recording),
    )
    assert register_recording(recording, no_frames, tmp_path / "rig.yaml", full_size=True).recording.width == 192


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no named entries"),
        ("a: [", "not an OpenCV or Kalibr"),
        ("a: 1", "needs a homography"),
        ("H: [1, 2]", "2 values where 9"),
        (KALIBR.replace("192, 128", "96, 64"), "specify which of its cameras"),
        (KALIBR.replace("T_cn_cnm1", "T"), "cam1 lacks T_cn_cnm1"),
        (KALIBR.replace("radtan", "fov"), "cam0 has the distortion model fov"),
        (KALIBR.replace("distortion_coeffs", "lens"), "cam0 has the distortion model radtan, but no distortion_coeffs"),
        (KALIBR.replace("radtan", "none"), "coefficients that are not zero"),
        (DSEC, "specify which of its cameras .cam0, camRect0, cam1, camRect1"),
        (DSEC.replace("T_10", "T_01"), "extrinsics lacks T_10"),
        (KALIBR.replace("pinhole", "omni"), "must be a pinhole"),
    ],
)
def test_invalid_calibrations_are_rejected(text, cause, tmp_path):
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(InputError, match=f"rig.yaml: .*{cause}"):
        read_calibration(tmp_path / "rig.yaml", (96, 64))


@pytest.mark.parametrize("kind", CALIBRATIONS)
def test_corrupt_calibration_is_parsed_or_rejected_with_its_path(kind, tmp_path):
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(60):
        corrupted = bytearray(CALIBRATIONS[kind].encode())
        index = rng.integers(len(corrupted))
        corrupted[index : index + rng.integers(6)] = rng.choice(list(b"[]{}:,-0x\n \xff"), 1).tolist()
        (tmp_path / "rig").write_bytes(corrupted)
        try:
            read_calibration(tmp_path / "rig", (96, 64))
        except InputError as error:
            rejected_count += str(error).startswith(str(tmp_path / "rig"))
    assert rejected_count > 20
