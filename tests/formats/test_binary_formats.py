import struct

import event_encoders as encode
import h5py
import numpy as np
import pytest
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

from eventframes.pipelines.events.recording import Events

pytestmark = pytest.mark.usefixtures("small_blocks")


def list_triggers(recording):
    triggers = recording.triggers
    return list(zip(triggers.t_us.tolist(), triggers.channel.tolist(), triggers.level.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", encode.ENCODERS)
def test_round_trip_across_block_boundaries_and_clock_wrap(tmp_path, name, seed):
    encoder, wrap_us = encode.ENCODERS[name]
    events = sample_events(seed, wrap_us - 10_000)
    assert events.t_us[-1] > wrap_us
    recording = open_quietly(write_file(tmp_path / name, encoder(events)))
    assert (recording.width, recording.height) == (WIDTH, HEIGHT)
    assert not has_warning(recording, "truncated") and not has_warning(recording, "out of order")
    assert_has_events(recording, events)


@pytest.mark.parametrize("name", ["evt2.raw", "evt3.raw"])
def test_round_trip_across_the_batches_of_one_block(tmp_path, monkeypatch, name):
    monkeypatch.undo()
    encoder, wrap_us = encode.ENCODERS[name]
    events = sample_events(5, wrap_us - 400_000, count=8000)
    assert events.t_us[-1] > wrap_us
    assert_has_events(open_quietly(write_file(tmp_path / name, encoder(events))), events)


@pytest.mark.parametrize("seed", range(4))
def test_metavision_round_trip_in_all_three_modes(tmp_path, seed):
    events = sample_events(seed, 2**32 - 10_000)
    path = encode.write_metavision(tmp_path / "a.hdf5", events)
    with h5py.File(path, "a") as file:
        file["EXT_TRIGGER/events"] = np.array([(1, 2**32, 6)], [("p", "<i2"), ("t", "<i8"), ("id", "<i2")])
    recording = open_quietly(path)
    assert (recording.width, recording.height, list_triggers(recording)) == (WIDTH, HEIGHT, [(2**32, 6, 1)])
    assert_has_events(recording, events)


@pytest.mark.parametrize("name", encode.ENCODERS)
def test_truncated_file_yields_complete_records_and_warns(tmp_path, name):
    events = sample_events()
    recording = open_quietly(write_file(tmp_path / name, encode.ENCODERS[name][0](events)[:-1]))
    actual = list_rows(recording.read())
    assert has_warning(recording, "truncated")
    assert len(actual) >= len(events) - 37 and actual == list_rows(events)[: len(actual)]


@pytest.mark.parametrize("name", [name for name in encode.ENCODERS if name != "nmnist.bin"])
def test_format_is_chosen_by_content(tmp_path, name):
    assert_has_events(
        open_quietly(write_file(tmp_path / "misnamed.txt", encode.ENCODERS[name][0](sample_events()))), sample_events()
    )


@pytest.mark.parametrize(
    ("encoder", "wrap_us"), [(encode.encode_evt2, 2**34), (encode.encode_evt21, 2**34), (encode.encode_evt3, 2**24)]
)
def test_raw_triggers_are_on_the_events_clock(tmp_path, encoder, wrap_us):
    triggers = [(wrap_us - 500, 0, 1), (wrap_us + 777, 6, 0)]
    assert (
        list_triggers(open_quietly(write_file(tmp_path / "a.raw", encoder(sample_events(0, wrap_us - 9000), triggers))))
        == triggers
    )


@pytest.mark.parametrize("legacy", [False, True])
def test_evt21_word_order_is_found_when_the_header_omits_it(tmp_path, legacy):
    recording = open_quietly(
        write_file(tmp_path / "a.raw", encode.encode_evt21(sample_events(), legacy=legacy, has_word_order=False))
    )
    assert has_warning(recording, "word order")
    assert_has_events(recording, sample_events())


def test_old_raw_header_ends_where_data_begins_with_a_percent_sign(tmp_path):
    header = b"% evt 3.0\n% plugin_name hal_plugin_gen41_evk3\n"
    recording = open_quietly(
        write_file(tmp_path / "a.raw", header + encode.pack_values("H", [0x2025, 0x8001, 7, 0x2803]))
    )
    assert (recording.width, recording.height) == (1280, 720) and has_warning(recording, "gen4")
    assert list_rows(recording.read()) == [(3, 7, 4096, 1)]


def test_run_of_evt3_vectors_does_not_wrap_onto_the_sensor(tmp_path):
    words = [*encode.encode_evt3_words(sample_events()), 0x3000, *[0x4000] * (2**16 // 12 + 1), 0x4001]
    recording = open_quietly(
        write_file(tmp_path / "a.raw", encode.create_raw_header("EVT3") + encode.pack_values("H", words))
    )
    assert has_warning(recording, "1 of 601 events lie outside")


def test_nmnist_overflow_records_advance_the_clock(tmp_path):
    data = encode.encode_nmnist(Events.create([1, 0, 2], [1, 240, 2], [10, 0, 5], [1, 0, 0]))
    assert list_rows(open_quietly(write_file(tmp_path / "a.bin", data)).read()) == [(1, 1, 10, 1), (2, 2, 8197, 0)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"% evt 4.0\n% end\n1234", "4.0 encoding"),
        (b"% Data file containing Event2d events.\n% Version 2\n\x0e\x08" + bytes(8), "triggers"),
        (b"Event Stream\2\0\0\0\1\2", "generic data"),
        (b"#!AER-DAT1.0\r\n" + bytes(12), "version 1.0"),
        (b"#!AER-DAT2.0\r\n# AEChip: CochleaAMS1c\r\n" + bytes(8), "Cochlea"),
        (b"#!AER-DAT2.0\r\n# AEChip: Davis346red\r\n", "no events"),
    ],
)
def test_related_formats_without_pixel_events_are_rejected_by_name(tmp_path, data, cause):
    assert cause in get_open_error(write_file(tmp_path / "a.bin", data))


def test_aedat4_frames_exposures_and_triggers(tmp_path):
    color, events = create_images(3, 3), sample_events(0, EPOCH_US)
    packets = [
        (0, encode.encode_aedat4_frame(color[0, ..., ::-1], {0: EPOCH_US - 50, 3: EPOCH_US - 100, 4: EPOCH_US})),
        (0, encode.encode_aedat4_frame(color[1, ..., ::-1], {0: EPOCH_US + 900, 11: 200})),
        (0, encode.encode_aedat4_frame(color[2, 5:9, 2:8, ::-1], {0: EPOCH_US + 1900, 11: 200}, left=2, top=5)),
        (1, encode.encode_aedat4_triggers([(EPOCH_US + 1, 1), (EPOCH_US + 2, 9)])),
    ]
    recording = open_quietly(write_file(tmp_path / "a.aedat4", encode.encode_aedat4(events, packets)))
    first, second, region = recording.frames
    assert (recording.frames.t_us - EPOCH_US).tolist() == [-50, 1000, 2000] and recording.start_us == EPOCH_US - 50
    assert recording.frames.exposure_us.tolist() == [100, 200, 200]
    assert np.array_equal([first, second], color[:2])
    assert np.array_equal(region[5:9, 2:8], color[2, 5:9, 2:8]) and not region[9:].any()
    assert list_triggers(recording) == [(EPOCH_US + 1, 0, 1), (EPOCH_US + 2, 3, 0)]


def test_aedat4_with_two_cameras_requires_stream(tmp_path):
    packets = [
        (5, encode.encode_aedat4_events(sample_events(1))),
        (3, encode.encode_aedat4_frame(create_images(1)[0], {0: 5})),
    ]
    path = write_file(tmp_path / "a.aedat4", encode.encode_aedat4(sample_events(), packets, cameras=("DXA1", "DXA2")))
    assert "specify the stream" in get_open_error(path)
    assert_has_events(second := open_quietly(path, stream="DXA2"), sample_events(1))
    assert_has_events(first := open_quietly(path, stream="2"), sample_events())
    assert (len(first.frames), len(second.frames)) == (0, 1)


def test_aedat3_frames_and_triggers(tmp_path):
    frame = create_images(1, dtype=np.uint16)[0]
    record = struct.pack("<I8i", 3, 0, 0, 1100, 1300, WIDTH, HEIGHT, 0, 0) + frame.tobytes()
    special = [encode.pack_values("I", [kind << 1 | 1, 1500 + kind]) for kind in (0, 2, 7)]
    data = (
        encode.encode_aedat3(sample_events())
        + encode.encode_aedat3_packet(2, [record])
        + encode.encode_aedat3_packet(0, special)
    )
    recording = open_quietly(write_file(tmp_path / "a.aedat", data))
    assert (recording.frames.t_us.tolist(), recording.frames.exposure_us.tolist()) == ([1200], [200])
    assert np.array_equal(recording.frames.load(0), frame)
    assert list_triggers(recording) == [(1502, 0, 1), (1507, 1, 0)]


def test_aedat2_frames_are_upright_and_partial_ones_are_omitted(tmp_path, monkeypatch):
    monkeypatch.undo()
    levels = create_images(1)[0].astype(int) * 3
    # Samples are stored with y mirrored and, unlike events, with x not mirrored.
    samples = [(1 << 31 | (HEIGHT - 1 - y) << 22 | x << 12, int(levels[y, x])) for x, y in np.ndindex(WIDTH, HEIGHT)]
    reads = [(address | 1 << 10 | 5, 1100) for address, _ in samples[-500:]]
    reads += [(address | 1000, 2000) for address, _ in samples]
    reads += [(address | 1 << 10 | 1000 - level, 4000) for address, level in samples]
    reads += [(address | 1000, 6000) for address, _ in samples[:500]]
    recording = open_quietly(
        write_file(tmp_path / "a.aedat", encode.encode_aedat2(sample_events(), [*reads, (1 << 10 | 2, 2500)]))
    )
    assert recording.frames.t_us.tolist() == [3000] and list_triggers(recording) == [(2500, 0, 0)]
    assert np.array_equal(recording.frames.load(0) >> 6, levels) and recording.frames.exposure_us.tolist() == [2000]
    assert_has_events(recording, sample_events())


def test_aedat2_without_a_chip_name_as_v2e_writes_it(tmp_path):
    recording = open_quietly(write_file(tmp_path / "a.aedat", encode.encode_aedat2(sample_events(), chip=None)))
    assert has_warning(recording, "names no chip")
    assert_has_events(recording, sample_events())


def test_dvs128_addresses(tmp_path):
    data = b"#!AER-DAT2.0\r\n# AEChip: ch.unizh.ini.jaer.chip.retina.DVS128\r\n"
    recording = open_quietly(
        write_file(tmp_path / "a.aedat", data + struct.pack(">4I", ord("#") << 8 | 7 << 1, 10, 1 << 15, 11))
    )
    assert list_rows(recording.read()) == [(120, 127 - ord("#"), 10, 1)] and list_triggers(recording) == [(11, 0, 1)]
