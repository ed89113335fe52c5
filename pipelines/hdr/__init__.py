"""HDR reconstruction from an exposure bracket with motion, and its events."""
