"""Recordings, windows, voxels and the sensor simulator."""
