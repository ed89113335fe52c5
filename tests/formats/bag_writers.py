"""ROS bags written by the rosbags package, which is independent of the reader under test."""

import numpy as np
from event_samples import HEIGHT, WIDTH, list_rows
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

GRID = "std_msgs/Header header\nuint32 height\nuint32 width\n"
PACKET = GRID + "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events"
DEFINITIONS = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\ntime ts\nbool polarity",
    "dvs_msgs/msg/EventArray": GRID + "Event[] events",
    "event_camera_msgs/msg/EventPacket": PACKET,
    "event_array_msgs/msg/EventArray": PACKET,
}
CONTAINERS = ("bag", "bag-lz4", "bag-bz2", "db3", "db3-message", "mcap", "mcap-storage")


class Bag:
    def __init__(self, container):
        self.kind, _, self.compression = container.partition("-")
        self.store = get_typestore(Stores.ROS1_NOETIC if self.kind == "bag" else Stores.ROS2_HUMBLE)
        for name, definition in DEFINITIONS.items():
            self.store.register(get_types_from_msg(definition, name))
        self.messages = []

    def _create_time(self, t_us):
        return self.store.types["builtin_interfaces/msg/Time"](t_us // 10**6, t_us % 10**6 * 1000)

    def _add(self, topic, name, t_us, *fields):
        header = self.store.types["std_msgs/msg/Header"](*[0] * (self.kind == "bag"), self._create_time(t_us), "camera")
        serialize = self.store.serialize_ros1 if self.kind == "bag" else self.store.serialize_cdr
        self.messages.append((topic, name, serialize(self.store.types[name](header, HEIGHT, WIDTH, *fields), name)))
        return self

    def add_events(self, events, topic="/dvs/events"):
        event = self.store.types["dvs_msgs/msg/Event"]
        rows = [event(x, y, self._create_time(t), bool(p)) for x, y, t, p in list_rows(events)]
        for part in [[], rows[:1], *(rows[first : first + 37] for first in range(1, len(rows), 37))]:
            self._add(topic, "dvs_msgs/msg/EventArray", 0, part)
        return self

    def add_packet(self, encoding, data, base_us=0, topic="/camera/events", name="event_camera_msgs/msg/EventPacket"):
        return self._add(topic, name, 0, 0, base_us * 1000, encoding, False, np.frombuffer(data, np.uint8))

    def add_image(self, topic, pixels, t_us, encoding):
        return self._add(topic, "sensor_msgs/msg/Image", t_us, encoding, 0, pixels[0].nbytes, pixels.reshape(-1))

    def add_int32(self, topic, value):
        name = "std_msgs/msg/Int32"
        serialize = self.store.serialize_ros1 if self.kind == "bag" else self.store.serialize_cdr
        self.messages.append((topic, name, serialize(self.store.types[name](value), name)))
        return self

    def write(self, directory):
        """Returns the one file; for ROS 2 its parent is the bag's directory."""
        path = directory / f"sample.{self.kind}"
        if self.kind == "bag":
            writer = rosbag1.Writer(path)
            writer.chunk_threshold = 1500
            if self.compression:
                writer.set_compression(writer.CompressionFormat[self.compression.upper()])
        else:
            plugin = rosbag2.StoragePlugin.MCAP if self.kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
            writer = rosbag2.Writer(directory / "sample", version=9, storage_plugin=plugin)
            if self.compression:
                writer.set_compression(
                    rosbag2.CompressionMode[self.compression.upper()], rosbag2.CompressionFormat.ZSTD
                )
        with writer:
            connections = {}
            for number, (topic, name, data) in enumerate(self.messages):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, name, typestore=self.store)
                writer.write(connections[topic], 10**9 + number, data)
        return path if self.kind == "bag" else next((directory / "sample").glob(f"*.{self.kind}"))
