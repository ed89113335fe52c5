"""Event-guided optical flow and image warping."""
