"""Straightforward encoders of each binary format, independent of the readers under test."""

import struct
from itertools import groupby

import flatbuffers
import h5py
import lz4.frame
import numpy as np
import zstandard
from event_samples import HEIGHT, WIDTH, list_rows


def pack_values(code, values):
    return struct.pack(f"<{len(values)}{code}", *values)


def create_raw_header(name):
    return f"% format {name};height={HEIGHT};width={WIDTH}\n% end\n".encode()


def _iterate_bursts(events):
    for (y, t, p), group in groupby(list_rows(events), lambda row: row[1:]):
        yield [row[0] for row in group], y, t, p


def _iterate_evt2_words(items, triggers):
    """Items are (time, word without its time, mask); a trigger is (time, channel, level)."""
    items += [(t, 10 << 28 | channel << 8 | level, 0) for t, channel, level in triggers]
    high = None
    for t, word, mask in sorted(items, key=lambda item: item[0]) if triggers else items:
        if t >> 6 != high:
            high = t >> 6
            yield 8 << 28 | high & 0xFFFFFFF, 0
            yield 14 << 28 | 0x123, 0
        yield word | (t & 63) << 22, mask


def encode_evt2(events, triggers=()):
    items = [(t, p << 28 | x << 11 | y, 0) for x, y, t, p in list_rows(events)]
    return create_raw_header("EVT2") + pack_values("I", [word for word, _ in _iterate_evt2_words(items, triggers)])


def encode_evt21(events, triggers=(), legacy=False, has_word_order=True):
    items = [
        (t, p << 28 | column * 32 << 11 | y, sum(1 << x % 32 for x in group))
        for xs, y, t, p in _iterate_bursts(events)
        for column, group in groupby(xs, lambda x: x // 32)
    ]
    halves = [half for pair in _iterate_evt2_words(items, triggers) for half in (pair if legacy else pair[::-1])]
    order = f";endianness={'legacy' if legacy else 'little'}" if has_word_order else ""
    return create_raw_header(f"EVT21{order}") + pack_values("I", halves)


def encode_evt3_words(events, triggers=()):
    items = []
    for xs, y, t, p in _iterate_bursts(events):
        words = [y | 1 << 11]  # the bit above the row tells a stereo pair apart
        if len(xs) < 3:
            words += [2 << 12 | p << 11 | x for x in xs]
        else:
            mask = sum(1 << x - xs[0] for x in xs)
            words.append(3 << 12 | p << 11 | xs[0])
            while mask:
                words += [4 << 12 | mask & 0xFFF, 4 << 12 | mask >> 12 & 0xFFF, 5 << 12 | mask >> 24 & 0xFF]
                mask >>= 32
        items.append((t, words))
    items += [(t, [10 << 12 | channel << 8 | level]) for t, channel, level in triggers]
    stream, high = [], None
    for t, words in sorted(items, key=lambda item: item[0]) if triggers else items:
        # A camera sends every time-high in turn, and repeats the current one.
        stream += [8 << 12 | step & 0xFFF for step in range(t >> 12 if high is None else high + 1, t >> 12)]
        high = t >> 12
        stream += [8 << 12 | high & 0xFFF, 6 << 12 | t & 0xFFF, 8 << 12 | high & 0xFFF, 14 << 12 | 5, *words]
    return stream


def encode_evt3(events, triggers=()):
    return create_raw_header("EVT3") + pack_values("H", encode_evt3_words(events, triggers))


def encode_dat(events):
    header = f"% Data file containing CD events.\n% Version 2\n% Width {WIDTH}\n% Height {HEIGHT}\n\x0c\x08".encode()
    return header + b"".join(pack_values("I", [t % 2**32, x | y << 14 | p << 28]) for x, y, t, p in list_rows(events))


def encode_nmnist(events):
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3, "big") for x, y, t, p in list_rows(events))


def encode_event_stream(events, atis=False):
    data, previous_us, tick = (
        b"Event Stream\2\0\0" + struct.pack("<BHH", 1 + atis, WIDTH, HEIGHT),
        0,
        63 if atis else 127,
    )
    for x, y, t, p in list_rows(events):
        ticks, step = divmod(t - previous_us, tick)
        previous_us = t
        if atis:
            data += b"\xff" * (ticks // 3) + bytes([0xFC | ticks % 3]) + struct.pack("<BHH", step << 2 | 1, 5, 5)
            data += struct.pack("<BHH", p << 1, x, HEIGHT - 1 - y)
        else:
            data += b"\xfe" + b"\xff" * ticks + struct.pack("<BHH", step << 1 | p, x, HEIGHT - 1 - y)
    return data


def pack_davis_address(x, y):
    return (HEIGHT - 1 - y) << 22 | (WIDTH - 1 - x) << 12


def encode_aedat2(events, extra=(), chip="eu.seebetter.ini.chips.davis.DAVIS240C"):
    """`extra` has (address, time) pairs. An inertial sample follows each event."""
    pairs = list(extra)
    for x, y, t, p in list_rows(events):
        pairs += [(pack_davis_address(x, y) | p << 11, t), (1 << 31 | 3 << 10, t)]
    header = "#!AER-DAT2.0\r\n" + (f"# AEChip: {chip}\r\n" if chip else "")
    return header.encode() + b"".join(struct.pack(">II", a, t % 2**32) for a, t in sorted(pairs, key=lambda r: r[1]))


def encode_caer_records(events):
    return [pack_values("I", [x << 17 | y << 2 | p << 1 | 1, t % 2**31]) for x, y, t, p in list_rows(events)]


def encode_aedat3_packet(kind, records, overflow=0):
    """With one record of unused capacity."""
    size, count = len(records[0]), len(records)
    return struct.pack("<hh6i", kind, 1, size, 4, overflow, count + 1, count, count) + b"".join(records) + bytes(size)


def encode_aedat3(events):
    data = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DAVIS240C\r\n#!END-HEADER\r\n"
    for (_, overflow), indices in groupby(range(len(events)), lambda i: (i // 37, int(events.t_us[i]) >> 31)):
        data += encode_aedat3_packet(
            1, encode_caer_records(events[np.array(list(indices))]), overflow
        ) + encode_aedat3_packet(3, [bytes(36)])
    return data


def _build_table(builder, fields):
    """Fields are {slot: (type, value)}, with the type as flatbuffers' builder names it."""
    builder.StartObject(13)
    for slot, (kind, value) in fields.items():
        getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
    return builder.EndObject()


def _finish_buffer(builder, fields):
    builder.FinishSizePrefixed(_build_table(builder, fields))
    return bytes(builder.Output())


def encode_aedat4_events(events):
    builder = flatbuffers.Builder()
    builder.StartVector(16, len(events), 8)
    for x, y, t, p in reversed(list_rows(events)):
        builder.PrependUint64(x | y << 16 | p << 32)
        builder.PrependInt64(t)
    return _finish_buffer(builder, {0: ("UOffsetTRelative", builder.EndVector())})


def encode_aedat4_frame(pixels, times, left=0, top=0):
    """`times` are by slot: 0 the timestamp, 3 and 4 the exposure's start and end, 11 its length."""
    builder = flatbuffers.Builder()
    fields = {10: ("UOffsetTRelative", builder.CreateByteVector(pixels.tobytes()))}
    fields[5] = "Int8", (16 if pixels.ndim == 3 else 0) + (2 if pixels.itemsize == 2 else 0)
    fields |= {slot: ("Int16", value) for slot, value in enumerate([pixels.shape[1], len(pixels), left, top], 6)}
    return _finish_buffer(builder, fields | {slot: ("Int64", value) for slot, value in times.items()})


def encode_aedat4_triggers(triggers):
    builder = flatbuffers.Builder()
    tables = [_build_table(builder, {0: ("Int64", t), 1: ("Int8", kind)}) for t, kind in triggers]
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return _finish_buffer(builder, {0: ("UOffsetTRelative", builder.EndVector())})


def encode_aedat4(events, extra=(), compression=1, cameras=("DAVIS",), attributes=None):
    """`extra` has (stream, packet). Camera n has frames on stream 3n, triggers on 3n + 1 and events on 3n + 2."""
    size = f'<attr key="sizeX">{WIDTH}</attr><attr key="sizeY">{HEIGHT}</attr>'
    size += "".join(f'<attr key="{key}">{value}</attr>' for key, value in (attributes or {}).items())
    nodes = "".join(
        f'<node name="{3 * index + offset}"><attr key="typeIdentifier">{kind}</attr>'
        f'<node name="info">{size}<attr key="source">{camera}</attr></node></node>'
        for index, camera in enumerate(cameras)
        for offset, kind in enumerate(("FRME", "TRIG", "EVTS"))
    )
    builder = flatbuffers.Builder()
    description = builder.CreateString(f'<dv><node name="outInfo">{nodes}</node></dv>')
    data = b"#!AER-DAT4.0\r\n"
    data += _finish_buffer(builder, {0: ("Int32", compression), 1: ("Int64", -1), 2: ("UOffsetTRelative", description)})
    compress = {0: bytes, 1: lz4.frame.compress, 3: zstandard.compress}[compression]
    for stream, packet in [*extra, *((2, encode_aedat4_events(events[i : i + 37])) for i in range(0, len(events), 37))]:
        data += struct.pack("<ii", stream, len(body := compress(packet))) + body
    return data


def _encode_runs(values, limit, head):
    """Each run as `head(value, length)`, with the length in a uint16 after it from `limit` on."""
    lengths = [(value, len(list(group))) for value, group in groupby(values)]
    return b"".join(head(value, min(n, limit)) + (pack_values("H", [n]) if n >= limit else b"") for value, n in lengths)


def _pack_four_in_three(values, code, bits):
    values, words, low = [*values, 0, 0, 0], [], lambda value, quarters: value % (1 << quarters * bits)
    for a, b, c, d in zip(*[iter(values)] * 4, strict=False):
        words += [a << bits | low(b, 1), b >> bits << 2 * bits | low(c, 2), c >> 2 * bits << 3 * bits | d]
    return pack_values(code, words)


def encode_ecf_chunk(events, mode):
    rows = list_rows(events)
    previous_us = rows[0][2]
    data = struct.pack("<Iq", len(rows) << 2 | {"A": 2, "B": 1, "C": 0}[mode], previous_us)
    for t, group in groupby(row[2] for row in rows):
        step, previous_us = t - previous_us, t
        if step >= 15:
            data += bytes(0xF0 | int(digit, 16) for digit in reversed(f"{step:x}"))
            step = 0
        data += _encode_runs([step for _ in group], 15, lambda value, length: bytes([value << 4 | length]))
    if mode == "A":
        return data + _pack_four_in_three([y << 12 | x << 1 | p for x, y, _, p in rows], "I", 8)
    data += _encode_runs(events.y.tolist(), 31, lambda y, length: pack_values("H", [y << 5 | length]))
    if mode == "B":
        return data + _pack_four_in_three([x << 1 | p for x, _, _, p in rows], "H", 4)
    words, previous_x = [], WIDTH
    for x in events.x.tolist():
        if previous_x < x <= (words[-1] >> 5) + 5:
            words[-1] |= 1 << 5 - (x - (words[-1] >> 5))
        else:
            words.append(x << 5)
        previous_x = x
    return (
        data
        + pack_values("H", words)
        + _encode_runs(events.p.tolist(), 127, lambda p, length: bytes([p << 7 | length]))
    )


def write_metavision(path, events, chunk_rows=43):
    record = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = f"{WIDTH}x{HEIGHT}"
        stored = file.create_dataset(
            "CD/events", (len(events),), record, chunks=(chunk_rows,), compression=0x8ECF, allow_unknown_filter=True
        )
        for number, first in enumerate(range(0, len(events), chunk_rows)):
            stored.id.write_direct_chunk(
                (first,), encode_ecf_chunk(events[first : first + chunk_rows], "ABC"[number % 3])
            )
    return path


ENCODERS = {
    "evt2.raw": (encode_evt2, 2**34),
    "evt21.raw": (encode_evt21, 2**34),
    "evt21_legacy.raw": (lambda events: encode_evt21(events, legacy=True), 2**34),
    "evt3.raw": (encode_evt3, 2**24),
    "events.dat": (encode_dat, 2**32),
    "nmnist.bin": (encode_nmnist, 2**16),
    "dvs.es": (encode_event_stream, 2**16),
    "atis.es": (lambda events: encode_event_stream(events, atis=True), 2**16),
    "two.aedat": (encode_aedat2, 2**32),
    "three.aedat": (encode_aedat3, 2**31),
    "plain.aedat4": (lambda events: encode_aedat4(events, compression=0), 2**32),
    "lz4.aedat4": (encode_aedat4, 2**32),
    "zstd.aedat4": (lambda events: encode_aedat4(events, compression=3), 2**32),
}
"""File names, each with its encoder and a time at which its clock wraps or carries."""
