"""Files as jAER, v2e, DV, OpenEB and the DAVIS ROS driver write them."""

import struct

import event_encoders as encode
import numpy as np
import pytest
from bag_writers import Bag
from event_samples import (
    EPOCH_US,
    HEIGHT,
    WIDTH,
    assert_has_events,
    create_images,
    get_open_error,
    has_warning,
    list_rows,
    open_quietly,
    sample_events,
    write_file,
)

from eventframes.pipelines.events.recording import BAYER_PATTERNS, Events
from eventframes.pipelines.formats.readers import ecf

V2E_HEADER = "# This is a raw AE data file created by AEDat2Output in v2e"
COLOR = {"R": 200, "G": 120, "B": 40}


def write_aedat2(path, header, addresses, t_us):
    records = np.stack([addresses, t_us], 1).astype(">u4")
    return write_file(path, f"#!AER-DAT2.0\r\n{header}\r\n".encode() + records.tobytes())


def pack_mirrored(events, size, shifts):
    fields = size[0] - 1 - events.x.astype(int), size[1] - 1 - events.y.astype(int), events.p.astype(int)
    return sum(field << shift for field, shift in zip(fields, shifts, strict=True))


def create_mosaic(pattern, shape=(HEIGHT, WIDTH)):
    return np.tile(np.uint8([COLOR[color] for color in pattern]).reshape(2, 2), (shape[0] // 2, shape[1] // 2))


@pytest.mark.parametrize(
    ("header", "size", "shifts"),
    [
        ("# AEChip: ch.unizh.ini.jaer.chip.retina.DVS640", (640, 480), (1, 11, 0)),
        ("# AEChip: ch.unizh.ini.jaer.chip.retina.DVS1280x720SD", (1280, 720), (1, 12, 0)),
        ("# AEChip: ch.unizh.ini.jaer.chip.retina.DVXplorer", (640, 480), (12, 22, 11)),
        (V2E_HEADER, (640, 480), (1, 11, 0)),
        (V2E_HEADER, (346, 260), (12, 22, 11)),
    ],
)
def test_aedat2_address_layouts_with_inactive_top_left(tmp_path, header, size, shifts):
    events = sample_events()
    events = Events(events.x + size[0] - WIDTH - 3, events.y + size[1] - HEIGHT, events.t_us, events.p)
    recording = open_quietly(
        write_aedat2(tmp_path / "a.aedat", header, pack_mirrored(events, size, shifts), events.t_us)
    )
    assert_has_events(recording, events)
    assert (recording.width, recording.height, len(recording.triggers)) == (*size, 0)


def test_aedat2_without_chip_requires_size_if_two_sensors_fit(tmp_path):
    events = Events.create([200, 300], [150, 250], [5, 9], [0, 1])
    path = write_aedat2(tmp_path / "a.aedat", V2E_HEADER, pack_mirrored(events, (346, 260), (12, 22, 11)), events.t_us)
    assert "reach 146×110" in get_open_error(path)
    assert_has_events(open_quietly(path, size=(346, 260)), events)
    assert "no known chip" in get_open_error(write_aedat2(path, "#", [0x7FFF_FFFF, 0x7ABC_DEF1], [5, 9]))


@pytest.mark.parametrize(("signal_delay_us", "expected"), [(5000, (4770, 2460)), (300, (2420, 300))])
def test_aedat2_exposure_of_global_and_rolling_shutter(tmp_path, signal_delay_us, expected):
    """A readout takes 20 us a column. Its signal reads begin during its reset reads only with a rolling shutter."""
    x, y = np.divmod(np.arange(128 * 128), 128)
    position, reset_us = 1 << 31 | (127 - y) << 22 | x << 12, 1000 + 20 * x
    levels = create_mosaic("GRBG", (128, 128))[y, x].astype(int)
    addresses, t_us = (
        np.r_[position | 900, position | 1 << 10 | 900 - levels],
        np.r_[reset_us, reset_us + signal_delay_us],
    )
    order = np.argsort(t_us, kind="stable")
    header = "# AEChip: eu.seebetter.ini.chips.davis.Davis128Color"
    recording = open_quietly(write_aedat2(tmp_path / "a.aedat", header, addresses[order], t_us[order]))
    assert (*recording.frames.t_us, *recording.frames.exposure_us) == expected
    assert recording.bayer_pattern == "GRBG" and np.all(recording.frames.load(0) >> 6 == list(COLOR.values()))


@pytest.mark.parametrize(("chip", "expected"), [("Davis346redColor", "RGGB"), ("Davis346red", None)])
def test_bayer_pattern_from_chip_or_option(tmp_path, chip, expected):
    path = write_aedat2(tmp_path / "a.aedat", f"# AEChip: eu.seebetter.ini.chips.davis.{chip}", [0], [5])
    patterns = [open_quietly(path, bayer_pattern=option).bayer_pattern for option in (None, "gbrg", "none")]
    assert patterns == [expected, "GBRG", None]
    assert "RGGB, BGGR, GRBG, GBRG or none" in get_open_error(path, bayer_pattern="RGBW")


@pytest.mark.parametrize(("index", "expected"), list(enumerate([None, "RGGB", "GRBG", "GBRG", "BGGR"], -1)))
def test_aedat4_color_filter(tmp_path, index, expected):
    data = encode.encode_aedat4(sample_events(), attributes={"colorFilter": index})
    assert open_quietly(write_file(tmp_path / "a.aedat4", data)).bayer_pattern == expected


def test_aedat3_color_filter_of_frames(tmp_path):
    pixels = create_mosaic("GBRG").astype("<u2")
    record = struct.pack("<I8i", 3 << 4 | 3, 0, 0, 1100, 1300, WIDTH, HEIGHT, 0, 0) + pixels.tobytes()
    recording = open_quietly(
        write_file(
            tmp_path / "a.aedat", encode.encode_aedat3(sample_events()) + encode.encode_aedat3_packet(2, [record])
        )
    )
    assert recording.bayer_pattern == "GBRG" and np.all(recording.frames.load(0) == list(COLOR.values()))


def test_aedat4_from_jaer(tmp_path):
    events, levels = sample_events(0, EPOCH_US), create_images(1, dtype=np.uint16)[0] >> 6
    times = {0: EPOCH_US + 10_000, 3: EPOCH_US, 4: EPOCH_US + 20_000, 11: 2000}
    stored = Events(events.x, HEIGHT - 1 - events.y, events.t_us, events.p)
    packets = [(0, encode.encode_aedat4_frame(levels[::-1], times))]
    data = encode.encode_aedat4(stored, packets, attributes={"originalModuleName": "jAER"})
    assert_has_events(recording := open_quietly(write_file(tmp_path / "a.aedat4", data)), events)
    assert np.abs(recording.frames.load(0) / 65535 - levels / 1023).max() < 1e-4
    assert (*recording.frames.t_us, *recording.frames.exposure_us) == (EPOCH_US + 10_000, 2000)


def test_ecf_ignores_mask_bits_past_last_event():
    events = Events.create([10, 11, 12, 14], [3] * 4, [5] * 4, [1] * 4)
    chunk = encode.encode_ecf_chunk(events[:2], "C")
    stale_mask = encode.encode_ecf_chunk(events, "C")[-3:-1]
    assert chunk[-3:-1] != stale_mask
    assert list_rows(ecf.decode_chunk(chunk[:-3] + stale_mask + chunk[-1:], 4)) == list_rows(events[:2])


@pytest.mark.parametrize(("highs", "expected"), [((4000, 20), 4116), ((2048, 0), 4096), ((10, 3000), 3000)])
def test_evt3_wraps_across_lost_data(tmp_path, highs, expected):
    words = [word for high in highs for word in (0x8000 | high, 7, 0x2803)]
    recording = open_quietly(
        write_file(tmp_path / "a.raw", encode.create_raw_header("EVT3") + encode.pack_values("H", words))
    )
    assert recording.read().t_us.tolist() == [highs[0] << 12, expected << 12]


@pytest.mark.parametrize(
    ("system_id", "encoder", "size"),
    [
        (26, encode.encode_evt2, (1280, 720)),
        (48, encode.encode_evt3, (1280, 720)),
        (40, encode.encode_evt3, (640, 480)),
    ],
)
def test_raw_system_id_determines_size_and_encoding(tmp_path, system_id, encoder, size):
    data = f"% system_ID {system_id}\n% end\n".encode() + encoder(sample_events()).partition(b"% end\n")[2]
    assert_has_events(recording := open_quietly(write_file(tmp_path / "a.raw", data)), sample_events())
    assert (recording.width, recording.height) == size and has_warning(recording, "names no encoding")


@pytest.mark.parametrize("container", ["bag", "db3", "mcap"])
@pytest.mark.parametrize("has_leading_exposure", [False, True])
def test_ros_exposure_topic(tmp_path, container, has_leading_exposure):
    bag = Bag(container).add_events(sample_events(count=5))
    if has_leading_exposure:
        bag.add_int32("/dvs/exposure", 99)
    for t_us, exposure_us in ((1000, 500), (2000, 700)):
        bag.add_image("/dvs/image_raw", create_images(1)[0], t_us, "mono8").add_int32("/dvs/exposure", exposure_us)
    assert open_quietly(bag.write(tmp_path)).frames.exposure_us.tolist() == [500, 700]


@pytest.mark.parametrize("pattern", BAYER_PATTERNS)
def test_ros_bayer_images(tmp_path, pattern):
    bag = (
        Bag("bag")
        .add_events(sample_events(count=5))
        .add_image("/dvs/image_raw", create_mosaic(pattern), 5, f"bayer_{pattern.lower()}8")
    )
    recording = open_quietly(bag.write(tmp_path))
    assert recording.bayer_pattern == pattern and np.all(recording.frames.load(0) == list(COLOR.values()))
