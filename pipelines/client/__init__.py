"""Running workflows on a ComfyUI server through its HTTP API."""
