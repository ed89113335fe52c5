import event_encoders as encode
import numpy as np
import pytest
from bag_writers import CONTAINERS, Bag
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

from eventframes.pipelines.formats.recordings import is_recording_directory

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.mark.parametrize("container", CONTAINERS)
def test_event_arrays_and_frames(tmp_path, container):
    events, frames = sample_events(0, EPOCH_US - 9000), create_images(2, 3)
    bag = Bag(container).add_image("/dvs/rendering", frames[0], EPOCH_US, "bgr8").add_events(events)
    bag.add_image("/dvs/image_raw", frames[0, ..., ::-1], EPOCH_US + 1, "bgr8")
    recording = open_quietly(bag.add_image("/dvs/image_raw", frames[1], EPOCH_US + 2, "rgb8").write(tmp_path))
    assert (recording.width, recording.height, recording.notes) == (WIDTH, HEIGHT, ())
    assert_has_events(recording, events)
    assert (recording.frames.t_us - EPOCH_US).tolist() == [1, 2] and np.array_equal(list(recording.frames), frames)


@pytest.mark.parametrize("container", ["bag", "db3", "mcap"])
def test_evt3_packets_form_one_stream(tmp_path, container):
    events, bag = sample_events(1, 2**24 - 9000), Bag(container)
    data = encode.pack_values("H", encode.encode_evt3_words(events, [(2**24, 1, 1)]))
    for first in range(0, len(data), 202):
        bag.add_packet("evt3", data[first : first + 202])
    recording = open_quietly(bag.add_image("/camera/image_raw", create_images(1)[0], EPOCH_US, "mono8").write(tmp_path))
    assert_has_events(recording, events)
    assert recording.triggers.t_us.tolist() == [2**24]
    assert not len(recording.frames) and has_warning(recording, "another camera or clock")


def test_mono_packets_with_legacy_type_name_and_triggers(tmp_path):
    events, old = sample_events(), "event_array_msgs/msg/EventArray"
    data = encode.pack_values(
        "Q", [p << 63 | y << 48 | x << 32 | (t - 1000) * 1000 for x, y, t, p in list_rows(events)]
    )
    bag = Bag("bag").add_packet("mono", data, 1000, name=old)
    bag.add_packet("trigger", encode.pack_values("Q", [1 << 63 | 7000]), 1000, "/camera/trigger", old)
    recording = open_quietly(bag.write(tmp_path))
    assert_has_events(recording, events)
    assert (recording.triggers.t_us.tolist(), recording.triggers.level.tolist()) == ([1007], [1])


def test_libcaer_packets_across_a_wrap(tmp_path):
    events = sample_events(0, 2**31 - 9000)
    assert_has_events(
        open_quietly(Bag("mcap").add_packet("libcaer", b"".join(encode.encode_caer_records(events))).write(tmp_path)),
        events,
    )


def test_compressed_libcaer_packets(tmp_path):
    words = [0x0001, 0x1005, 0x2009, 0x3803, 0x4010, 0x5081, 0x5002, 0x1006, 0x200A, 0x4820, 0x5001, 0x3004]
    recording = open_quietly(Bag("mcap").add_packet("libcaer_cmp", encode.pack_values("H", words), 100).write(tmp_path))
    early, late = [(9, 3, 4201, 1), (9, 16, 4201, 0), (9, 23, 4201, 0), (9, 25, 4201, 0)], [(10, 32, 4202, 1)]
    assert list_rows(recording.read()) == [*early, *late, (10, 4, 4202, 0)]


@pytest.mark.parametrize("container", ["bag", "bag-lz4", "db3", "mcap"])
def test_truncated_bag_yields_complete_messages(tmp_path, container):
    events = sample_events(count=6000)
    path = Bag(container).add_events(events).write(tmp_path)
    recording = open_quietly(write_file(path, path.read_bytes()[: path.stat().st_size * 2 // 3 + 1]))
    actual = list_rows(recording.read())
    assert has_warning(recording, "truncated")
    assert len(events) // 4 < len(actual) < len(events) and actual == list_rows(events)[: len(actual)]


@pytest.mark.parametrize("container", ["db3", "mcap"])
def test_ros2_directory_opens_without_modification(tmp_path, container):
    directory = Bag(container).add_events(sample_events()).write(tmp_path).parent
    before = sorted(directory.iterdir())
    assert is_recording_directory(directory)
    assert_has_events(open_quietly(directory), sample_events())
    assert sorted(directory.iterdir()) == before


def test_stereo_defaults_to_left_and_other_pairs_require_stream(tmp_path):
    path = (
        Bag("bag")
        .add_events(sample_events(1), "/right/events")
        .add_events(sample_events(2), "/left/events")
        .write(tmp_path)
    )
    assert_has_events(left := open_quietly(path), sample_events(2))
    assert has_warning(left, "/right/events")
    assert_has_events(open_quietly(path, stream="right"), sample_events(1))
    path = Bag("mcap").add_events(sample_events(), "/a/events").add_events(sample_events(), "/b/events").write(tmp_path)
    assert "/a/events, /b/events" in get_open_error(path)


def test_bag_without_events_lists_its_topics(tmp_path):
    assert "/cam/image" in get_open_error(
        Bag("bag").add_image("/cam/image", create_images(1)[0], 0, "mono8").write(tmp_path)
    )
