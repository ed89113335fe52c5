"""Keyframe propagation along optical flow."""
