"""ROS 1 bags, and ROS 2 bags as a directory or as one .db3 or .mcap file."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....core.discovery import list_files
from ....errors import InputError
from ....events.recording import Events
from ...decoding.builder import Builder, Decoded
from ...decoding.files import Probe, read_bytes
from ...decoding.frames import FrameList, ImageArray
from .containers import MCAP, SQLITE, iterate_loaders
from .messages import IMAGE_ENCODINGS, MessageReader, Packet, decode_event_array, decode_image
from .types import Message, MessageLoader, Topic

SUFFIXES = (".bag", ".db3", ".mcap")
FRAME_TOPICS = ("image_raw", "image", "frame", "frames", "image_mono")
"""In order of preference. Other images beside a camera's events are usually renderings of them."""
Load = Callable[[], list[MessageReader]]


def matches_format(probe: Probe) -> bool:
    if probe.contains("metadata.yaml"):
        return bool(list_files(probe.path, {".db3", ".mcap", ".zstd"}))
    return probe.head.startswith((b"#ROSBAG V", MCAP, SQLITE))


def read(builder: Builder) -> None:
    topics, exposures = _index_topics(builder)
    event_topics = {topic.name: topic for topic in topics if topic.kind in ("EventArray", "EventPacket")}
    cameras = [name for name, topic in event_topics.items() if _detect_encoding(topic, topics[topic][0]) != "trigger"]
    if not cameras:
        raise InputError(f"is a bag with no event messages; its topics: {', '.join(t.name for t in topics) or 'none'}")
    topic = event_topics[builder.choose_stream(cameras)]
    builder.format = f"ROS {2 if topic.is_cdr else 1} bag"
    first = topics[topic][0]()[0]
    if first.width or first.height:
        builder.set_size(first.width, first.height)
    encoding = _detect_encoding(topic, topics[topic][0])
    if encoding == "evt3":
        from ..evt import create_state

        state = create_state()
        for load in topics[topic]:
            builder.add(partial(_decode_evt3, load), state)
    else:
        for load in topics[topic]:
            builder.add(partial(_decode_events, load, encoding is None))
    namespace = topic.name.rpartition("/")[0]
    siblings = {other.name.rpartition("/")[2]: other for other in topics if other.name.rpartition("/")[0] == namespace}
    for other in siblings.values():
        if other.name in event_topics and other.name not in cameras:
            for load in topics[other]:
                for fields in load():
                    builder.add_triggers(Packet.create(fields).decode_triggers())
    image_topics = [siblings[name] for name in FRAME_TOPICS if name in siblings and siblings[name].kind == "Image"]
    # The clock of these encodings is the sensor's, and an image's is ROS's.
    if image_topics and encoding not in ("evt3", "mono"):
        _add_frames(builder, image_topics[0], topics[image_topics[0]], exposures)
    elif others := [other.name for other in topics if other.kind in ("Image", "CompressedImage")]:
        builder.add_warning(f"The images of {', '.join(others)} are from another camera or clock, and were omitted.")


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    listing = read_bytes(path / "metadata.yaml", 0, 1 << 24).decode(errors="replace")
    listed = [file for file in list_files(path, {".db3", ".mcap", ".zstd"}) if file.name in listing]
    if not listed or listed[0].suffix == ".zstd":
        raise InputError("has none of the files that metadata.yaml lists; unpack any .zstd files and open those")
    return listed


def _index_topics(builder: Builder) -> tuple[dict[Topic, list[Load]], "_Exposures"]:
    """For each topic, the loaders of its messages, one for each block that has any. Also the exposures."""
    # A block usually holds several frames, which are read one after another.
    load_cached = lru_cache(1)(_call_loader)
    topics: dict[Topic, list[Load]] = defaultdict(list)
    exposures = _Exposures()
    for path in _list_files(builder.path):
        for loader in iterate_loaders(path, builder.add_warning):
            for topic in dict.fromkeys(topic for topic, _ in load_cached(loader)):
                topics[topic].append(partial(_load_messages, load_cached, loader, topic))
            exposures.add_messages(load_cached(loader))
    return topics, exposures


class _Exposures:
    """The DAVIS driver publishes each image's exposure, in microseconds and without a time, right after the image."""

    def __init__(self) -> None:
        self._message_count = 0
        self._indices: dict[str, list[int]] = defaultdict(list)
        self._exposure_us: dict[str, list[int]] = defaultdict(list)

    def add_messages(self, messages: list[Message]) -> None:
        for index, (topic, data) in enumerate(messages, self._message_count):
            if topic.kind == "Int32" and topic.name.rpartition("/")[2] == "exposure":
                value = data[4:8] if topic.is_cdr else data[:4]
                self._exposure_us[topic.name].append(max(int.from_bytes(value, "little", signed=True), 0))
            elif topic.kind != "Image":
                continue
            self._indices[topic.name].append(index)
        self._message_count += len(messages)

    def match_images(self, topic: Topic) -> list[int]:
        """An exposure for each image of `topic`; 0 if the bag has none."""
        name, image_indices = re.sub("[^/]*$", "exposure", topic.name, count=1), self._indices[topic.name]
        if not (exposure_us := self._exposure_us[name]):
            return [0] * len(image_indices)
        if len(exposure_us) == len(image_indices):
            return exposure_us
        following = np.searchsorted(self._indices[name], image_indices).clip(max=len(exposure_us) - 1)
        return [exposure_us[index] for index in following]


def _call_loader(loader: MessageLoader) -> list[Message]:
    return loader()


def _load_messages(
    load_cached: Callable[[MessageLoader], list[Message]], loader: MessageLoader, topic: Topic
) -> list[MessageReader]:
    return [MessageReader(data, topic.is_cdr) for other, data in load_cached(loader) if other == topic]


def _detect_encoding(topic: Topic, load: Load) -> str | None:
    """Return the packet encoding, or None for an event array. Legacy packets are also named EventArray."""
    try:
        encoding = Packet.create(load()[0]).encoding
    except InputError:
        if topic.kind == "EventPacket":
            raise
        return None
    return encoding if topic.kind == "EventPacket" or encoding in ("evt3", "mono", "trigger") else None


def _decode_evt3(load: Load, state: NDArray[np.int64]) -> Decoded:
    from ..evt import decode_evt3

    return decode_evt3(b"".join(Packet.create(fields).data for fields in load()), state)


def _decode_events(load: Load, is_event_array: bool) -> Events:
    return Events.join(
        decode_event_array(fields) if is_event_array else Packet.create(fields).decode_events() for fields in load()
    )


def _add_frames(builder: Builder, topic: Topic, loads: list[Load], exposures: _Exposures) -> None:
    first = loads[0]()[0]
    encoding, size = first.read_string(), (first.width, first.height)
    if encoding not in IMAGE_ENCODINGS or builder.size not in (None, size):
        builder.add_warning(f"The {size[0]}×{size[1]} {encoding} images of {topic.name} do not fit and were omitted.")
        return
    if encoding.startswith("bayer_"):
        builder.bayer_pattern, builder.has_raw_frames = encoding[6:10].upper(), True
    frames, exposure_us = FrameList(), iter(exposures.match_images(topic))
    for load in loads:
        for index, fields in enumerate(load()):
            frames.add(partial(_load_frame, load, index), fields.timestamp_us, next(exposure_us))
    builder.frames = frames.build()


def _load_frame(load: Load, index: int) -> ImageArray:
    return decode_image(load()[index])
