"""PyTorch building blocks: layers, image operations, tiling, devices and weights files."""
