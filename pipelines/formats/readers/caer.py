"""libcaer's pixel event, which AEDAT 3.1 files and some ROS messages hold."""

import numpy as np

from ...events.recording import Events


def decode_polarity(data: bytes | memoryview, base_us: int) -> Events:
    address, stored = np.frombuffer(data, "<u4").reshape(-1, 2).T
    events = Events.cast(address >> 17, address >> 2 & 0x7FFF, stored.astype(np.int64) + base_us, address >> 1 & 1)
    return events[address & 1 == 1]
