"""The full-size model: Stable Video Diffusion with UniE2F's checkpoints."""
