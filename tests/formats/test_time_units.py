"""Time units and column order: declared, implied by a layout, inferred or requested."""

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
    open_quietly,
    sample_events,
    write_file,
)
from layout_writers import get_columns, write_h5, write_npz, write_timelens

from eventframes.pipelines.core.labels import find_declared_unit, find_unit
from eventframes.pipelines.events.recording import Events
from eventframes.pipelines.formats.decoding import tables

SCALES = {"s": 1e-6, "ms": 1e-3, "us": 1, "ns": 1000}


def create_events(count, duration_us, size=(WIDTH, HEIGHT), start_us=0):
    generator = np.random.default_rng(0)
    x, y = (generator.integers(limit, size=count) for limit in size)
    t_us = start_us + np.sort(generator.integers(duration_us, size=count))
    return Events.create(x, y, t_us, generator.integers(2, size=count))


def write_text(path, header, stored, order="txyp", separator=",", encoding="utf-8"):
    rows = (separator.join(map(str, row)) for row in zip(*(stored[name].tolist() for name in order), strict=True))
    return write_file(path, "\n".join([header, *rows, ""]).encode(encoding))


def store_columns(events, unit="us", prefix=""):
    return get_columns(events, prefix) | {f"{prefix}t": events.t_us * SCALES[unit]}


def write_native(path, extra, **attributes):
    return write_h5(path, get_columns(sample_events(), "events/") | extra, width=WIDTH, height=HEIGHT, **attributes)


def write_evreal(directory, events, times):
    for name, values in {"xy": np.stack([events.x, events.y], 1), "ts": times, "p": events.p}.items():
        np.save(directory / f"events_{name}.npy", values)
    return directory


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "mac_roman", "cp437"])
@pytest.mark.parametrize("header", ["time (µs),x,y,p", "t_µs,x,y,p", "# time unit: µs\nt,x,y,p", "t,x,y,p\nµs,px,px,-"])
def test_micro_sign_in_any_encoding_means_microseconds(tmp_path, header, encoding):
    stored = get_columns(sample_events()) | {"t": sample_events().t_us + 0.25}
    assert_has_events(open_quietly(write_text(tmp_path / "a.csv", header, stored, encoding=encoding)), sample_events())


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("# time unit: ms\nt,x,y,p", "ms"),
        ("% Timestamps are in nanoseconds", "ns"),
        ("# units = ms", "ms"),
        ("# time_unit=ns\n# exposure time: 5 ms", "ns"),
        ("Time unit,ms,,\nt,x,y,p", "ms"),
        ("t,x,y,p\nms,px,px,-", "ms"),
        ("t,x,y,p\n[ns],,,", "ns"),
        ("# units: ms, px, px, bool", "ms"),
        ("# Timestamps tick is 1e-9 s", "ns"),
        ("timeMs,x,y,p", "ms"),
        ("# Format is time (float ms), x, y, polarity (0=off, 1=on) as usual", "ms"),
        ("# converted from time in seconds\nt_ns,x,y,p", "ns"),
    ],
)
def test_text_header_declares_unit(tmp_path, header, unit):
    recording = open_quietly(write_text(tmp_path / "a.csv", header, store_columns(sample_events(), unit)))
    assert_has_events(recording, sample_events())
    assert not has_warning(recording, "no time unit")


@pytest.mark.parametrize(
    "line",
    [
        "# exposure time: 5 ms",
        "# exposure time in ms",
        "# recording time (s): 10",
        "# time: 12 s",
        "# timestamp resolution: 1 us",
        "Ann's run, 2.5 s clip",
        "x y t s",
        "# the time is now",
    ],
)
def test_quantities_and_titles_declare_no_unit(line):
    assert find_declared_unit(line) is None


@pytest.mark.parametrize(("label", "expected"), [("mS", "ms"), ("1000 ns", "us"), ("time (float)", None), ("ts", None)])
def test_unit_labels(label, expected):
    assert find_unit(label) == expected


@pytest.mark.parametrize(
    "header", ["# time unit: 10 ns", "time (min),x,y,p", "t_ps,x,y,p", "# time unit: ms\n# timestamps in ns"]
)
def test_unsupported_or_conflicting_declarations_require_unit(tmp_path, header):
    path = write_text(tmp_path / "a.csv", header, get_columns(sample_events()))
    assert "specify the time unit" in get_open_error(path)
    assert_has_events(open_quietly(path, time_unit="us"), sample_events())


@pytest.mark.parametrize(
    ("prefix", "attributes", "owner", "key"),
    [
        ("", {}, "t", "units"),
        ("camera/", {}, "camera", "Unit"),
        ("events/", {"width": WIDTH, "height": HEIGHT}, "/", "time_unit"),
        ("events/", {"width": WIDTH, "height": HEIGHT, "format_version": 1}, "events/t", "units"),
        ("prophesee/left/", {}, "prophesee/left/t", "unit"),
    ],
)
def test_hdf5_attribute_declares_unit(tmp_path, prefix, attributes, owner, key):
    path = write_h5(tmp_path / "a.h5", store_columns(sample_events(), "ns", prefix), **attributes)
    with h5py.File(path, "a") as file:
        file[owner].attrs[key] = np.bytes_("nanoseconds")
    assert_has_events(open_quietly(path), sample_events())
    assert "times are in ns" in get_open_error(path, time_unit="us")


def test_npz_and_hdf5_declare_columns_and_unit_of_table(tmp_path):
    table = np.stack([store_columns(sample_events(), "ms")[name] for name in "tyxp"], 1)
    assert_has_events(
        open_quietly(write_npz(tmp_path, {"data": table, "columns": list("tyxp"), "time_unit": "ms"})), sample_events()
    )
    with h5py.File(path := write_h5(tmp_path / "a.h5", {"events": table}), "a") as file:
        file["events"].attrs["columns"] = "time (ms), y, x, polarity"
    assert_has_events(open_quietly(path), sample_events())


def test_declared_columns_override_v2e_layout(tmp_path):
    table = np.stack([get_columns(sample_events())[name] for name in "tyxp"], 1).astype(np.uint32)
    assert_has_events(
        open_quietly(write_h5(tmp_path / "a.h5", {"events": table}, columns=list("tyxp"))), sample_events()
    )
    assert_has_events(open_quietly(write_h5(tmp_path / "b.h5", {"events": table[:, [2, 1, 0, 3]]})), sample_events())


@pytest.mark.parametrize(
    ("header", "separator"),
    [
        ("timestamp,y,x,sign", ","),
        ("zeit;y;x;wert", ";"),
        ("t,row,col,brighter", ","),
        ("t,v,u,p", ","),
        ("timeStamp,yAddr,xAddr,pol", ","),
        ("# columns: t y x p", " "),
        ("# columns: t y x value", " "),
        ("% fields = [t, y, x, p]", "\t"),
        ("# Each line is t y x p and nothing else", ","),
        ("# column 1: time\n# column 2: y\n# column 3: x\n# column 4: polarity", " "),
    ],
)
def test_text_header_declares_y_before_x(tmp_path, header, separator):
    assert_has_events(
        open_quietly(write_text(tmp_path / "a.txt", header, get_columns(sample_events()), "tyxp", separator)),
        sample_events(),
    )


def test_unknown_coordinate_names_require_columns(tmp_path):
    path = write_text(tmp_path / "a.csv", "t,i,j,p", get_columns(sample_events()), "tyxp")
    assert "named t, i, j, p" in get_open_error(path)
    assert_has_events(open_quietly(path, columns="tyxp"), sample_events())


@pytest.mark.parametrize(
    "header", ["V1,V2,V3,V4", "Column1,Column2,Column3,Column4", "Recorded on a Tuesday", "a,b,c,d"]
)
def test_generic_headers_leave_order_to_values(tmp_path, header):
    assert_has_events(
        open_quietly(write_text(tmp_path / "a.csv", header, get_columns(sample_events()))), sample_events()
    )


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_integer_microseconds_override_layout_in_seconds(tmp_path, dtype):
    write_evreal(tmp_path, sample_events(), sample_events().t_us.astype(dtype))
    np.save(tmp_path / "images.npy", create_images(2))
    np.save(tmp_path / "images_ts.npy", [0.002, 0.012])
    assert_has_events(recording := open_quietly(tmp_path), sample_events())
    assert recording.frames.t_us.tolist() == [2000, 12000]


def test_fractional_milliseconds_contradict_layout_in_seconds(tmp_path):
    events = create_events(3000, 50_000)
    assert "specify the time unit" in get_open_error(write_evreal(tmp_path, events, events.t_us / 1e3))
    assert_has_events(open_quietly(tmp_path, time_unit="ms"), events)


def test_seconds_override_layouts_in_microseconds(tmp_path):
    path = write_h5(tmp_path / "a.h5", store_columns(sample_events(), "s", "events/") | {"t_offset": 0})
    assert_has_events(open_quietly(path), sample_events())
    recording = open_quietly(
        write_timelens(tmp_path, store_columns(sample_events(), "s"), times="0.001\n0.002\n0.003\n")
    )
    assert_has_events(recording, sample_events())
    assert recording.frames.t_us.tolist() == [1000, 2000, 3000]


@pytest.mark.parametrize("stored", [[0.005, 0.015], [5, 15], [5.0, 15.0], [5000.0, 15000.0], [5 * 10**6, 15 * 10**6]])
def test_frame_and_trigger_times_take_unit_that_fits_events(tmp_path, stored):
    extra = {"frames": create_images(2), "frame_t": stored, "triggers/t": stored}
    recording = open_quietly(write_native(tmp_path / "a.h5", extra))
    assert recording.frames.t_us.tolist() == recording.triggers.t_us.tolist() == [5000, 15000]


def test_frame_times_that_fit_no_unit(tmp_path):
    path = write_native(tmp_path / "a.h5", {"frames": create_images(2), "frame_t": [900.01, 900.02]})
    assert "not in the events' unit" in get_open_error(path)
    for version, stored in (({}, [9 * 10**8, 10**9]), ({"format_version": 1}, [5, 15])):
        path = write_native(tmp_path / "a.h5", {"frames": create_images(2), "frame_t": stored}, **version)
        assert open_quietly(path).frames.t_us.tolist() == stored


@pytest.mark.parametrize("version", [{}, {"format_version": 1}])
def test_requested_unit_must_agree_with_native_file(tmp_path, version):
    path = write_native(tmp_path / "a.h5", {}, **version)
    assert "ms was requested, but the file's times are in us" in get_open_error(path, time_unit="ms")
    assert_has_events(open_quietly(path, time_unit="us"), sample_events())


@pytest.mark.parametrize("version", [{}, {"format_version": 1}])
def test_unix_nanoseconds_in_native_layout(tmp_path, version):
    events = sample_events(0, EPOCH_US)
    extra = {"events/t": events.t_us * 1000, "frames": create_images(1), "frame_t": events.t_us[5:6] * 1000}
    assert_has_events(recording := open_quietly(write_native(tmp_path / "a.h5", extra, **version)), events)
    assert recording.frames.t_us.tolist() == [events.t_us[5]]


@pytest.mark.parametrize(("count", "duration_us"), [(1500, 10**11), (50_000, 2000)])
def test_stored_recordings_open_at_any_event_rate(tmp_path, count, duration_us):
    events = create_events(count, duration_us, (640, 480))
    path = write_h5(tmp_path / "a.h5", get_columns(events, "events/"), width=640, height=480, format_version=1)
    assert np.array_equal(open_quietly(path).read().t_us, events.t_us)


@pytest.mark.parametrize("count", [3000, 100_000])
def test_short_integer_times_fit_two_units(tmp_path, count):
    stored = get_columns(create_events(count, 5000))
    for path in (write_npz(tmp_path, stored), write_text(tmp_path / "a.csv", "t,x,y,p", stored)):
        assert "specify the time unit" in get_open_error(path)
    assert open_quietly(path, time_unit="ms").duration_us > 4_900_000


def test_long_millisecond_recording_shows_in_pixel_intervals(tmp_path):
    triggers = create_events(30_000, 60_000, (640, 480))
    events = Events.join(Events(triggers.x, triggers.y, triggers.t_us + delay, triggers.p) for delay in (0, 3, 7))
    assert "specify the time unit" in get_open_error(write_npz(tmp_path, get_columns(events.sort_by_time())))


@pytest.mark.parametrize(("count", "size"), [(5000, (640, 480)), (5000, (1280, 720))])
def test_nanoseconds_from_zero_require_unit(tmp_path, count, size):
    events = create_events(count, 1000 * count, size)
    assert "specify the time unit" in get_open_error(path := write_npz(tmp_path, get_columns(events)))
    assert open_quietly(path, time_unit="ns").duration_us == pytest.approx(count, abs=10)


@pytest.mark.parametrize(
    ("count", "duration_us", "size"),
    [(3000, 21_000, (48, 32)), (4000, 10**5, (640, 480)), (200_000, 20_000, (1280, 720)), (20_000, 10**7, (240, 180))],
)
def test_ordinary_microseconds_need_no_unit(tmp_path, count, duration_us, size):
    events = create_events(count, duration_us, size)
    assert np.array_equal(open_quietly(write_npz(tmp_path, get_columns(events))).read().t_us, events.t_us)


def test_dense_nanoseconds_show_in_pixel_intervals(tmp_path):
    """At 10 million events a second, each active pixel fires every 500 us."""
    pixels = create_events(5000, 500_000, (640, 480))
    events = Events.join(Events(pixels.x, pixels.y, pixels.t_us + 500_000 * turn, pixels.p) for turn in range(4))
    for stored in (events.t_us, events.t_us / 1e6):  # Nanoseconds, and milliseconds with fractions.
        assert "specify the time unit" in get_open_error(write_npz(tmp_path, get_columns(events) | {"t": stored}))


def test_initial_burst_does_not_decide_unit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_ROWS", 200)
    events = Events.join([create_events(300, 1), sample_events()])
    assert_has_events(open_quietly(write_npz(tmp_path, store_columns(events, "s"))), events)
