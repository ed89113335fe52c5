"""Damaged files must yield an InputError or a valid Recording: no buffer overrun, hang or huge allocation."""

import time
import tracemalloc
from contextlib import suppress

import event_encoders as encode
import numba
import numpy as np
import pytest
from bag_writers import Bag
from event_samples import list_rows, open_quietly, sample_events, write_file

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.formats.readers import ecf, event_stream_kernel, evt

VARIANT_COUNT = 60
EVENTS = sample_events(count=150)


@pytest.fixture(scope="module", autouse=True)
def overruns():
    """Recompiles every kernel with bounds checks, and collects what they catch."""
    caught = []

    def add_bounds_checks(kernel):
        compiled = numba.njit(boundscheck=True)(kernel.py_func)

        def run(*arguments):
            try:
                return compiled(*arguments)
            except IndexError:
                caught.append(kernel.py_func.__name__)
                raise

        # Helpers are called from compiled code, and their errors surface in their callers.
        return compiled if kernel in (evt._unwrap_time_high, evt._find_first_time_high, ecf._read_word) else run

    kernels = [
        (module, name, add_bounds_checks(value))
        for module in (evt, ecf, event_stream_kernel)
        for name, value in vars(module).items()
        if hasattr(value, "py_func")
    ]
    with pytest.MonkeyPatch.context() as patch:
        for kernel in kernels:
            patch.setattr(*kernel)
        yield caught


def generate_corruptions(data, variant_count=VARIANT_COUNT):
    rng = np.random.default_rng(len(data))
    for _ in range(variant_count):
        copy = bytearray(data)
        for offset in rng.integers(len(copy), size=rng.choice([1, 3, 30])):
            size = rng.choice([1, 2, 4, 40])
            fills = [rng.bytes(size), b"\xff" * size, b"\xff\x4f" * size, b"\xff\xff\xff\x7f", bytes(size)]
            fill = fills[rng.integers(len(fills))]
            copy[offset : offset + len(fill)] = fill
        yield bytes(copy[: rng.integers(len(copy))] if rng.random() < 0.2 else copy)


def assert_handles_corruption(path, data):
    # The undamaged file first, so that compiling is neither timed nor measured.
    assert len(open_quietly(write_file(path, data)).read())
    tracemalloc.start()
    try:
        for variant in generate_corruptions(data):
            start = time.process_time()
            with suppress(InputError):
                recording = open_quietly(write_file(path, variant))
                events = recording.read()
                assert np.all(events.x < recording.width) and np.all(events.y < recording.height)
                assert np.all(events.p <= 1) and np.all(events.t_us[1:] >= events.t_us[:-1])
            assert time.process_time() - start < 5
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", encode.ENCODERS)
def test_damaged_files(tmp_path, overruns, name):
    assert_handles_corruption(tmp_path / name, encode.ENCODERS[name][0](EVENTS))
    assert not overruns


@pytest.mark.parametrize("container", ["bag", "mcap"])
def test_damaged_bags(tmp_path, container):
    path = Bag(container).add_events(EVENTS).write(tmp_path)
    assert_handles_corruption(path, path.read_bytes())


@pytest.mark.parametrize("mode", "ABC")
def test_damaged_ecf_chunks(overruns, mode):
    chunk = encode.encode_ecf_chunk(EVENTS, mode)
    assert list_rows(ecf.decode_chunk(chunk, len(EVENTS))) == list_rows(EVENTS)
    assert ecf.decode_chunk(chunk, len(EVENTS) - 1) is None
    assert all(ecf.decode_chunk(chunk[:size], 200) is None for size in range(1, len(chunk)))
    decoded_count = 0
    for variant in generate_corruptions(chunk, 500):
        if (events := ecf.decode_chunk(variant, 200)) is not None:
            assert len(events) == int.from_bytes(variant[:4], "little") >> 2
            decoded_count += 1
    # ECF has no checksum, so only corruption of the run lengths is detectable.
    assert 20 < decoded_count < 480 and not overruns


@pytest.mark.parametrize(
    ("decode", "word", "count"),
    [
        (evt.decode_evt3, b"\xff\x4f", 12),
        (evt.decode_evt3, b"\0\x50", 0),
        (evt.decode_evt21, b"\xff" * 7 + b"\x1f", 32),
    ],
)
def test_full_and_empty_vectors_fit_output_buffer(decode, word, count):
    state = evt.create_state()
    state[evt.HIGH] = 0
    assert len(decode(word * 3000, state)[0]) == 3000 * count
