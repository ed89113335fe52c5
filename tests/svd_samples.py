"""SVD with random weights, in the released file layout and with the released parameter names."""

import torch
from diffusers import AutoencoderKLTemporalDecoder, UNetSpatioTemporalConditionModel
from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

FOUR_LEVELS = {"down_block_types": ("DownEncoderBlock2D",) * 4}
SMALL = {
    "unet": {
        "down_block_types": ("CrossAttnDownBlockSpatioTemporal", "DownBlockSpatioTemporal"),
        "up_block_types": ("UpBlockSpatioTemporal", "CrossAttnUpBlockSpatioTemporal"),
        "block_out_channels": (32, 64), "layers_per_block": 1, "num_attention_heads": (2, 4),
        "cross_attention_dim": 16, "addition_time_embed_dim": 8, "projection_class_embeddings_input_dim": 24,
    },
    "vae": FOUR_LEVELS | {"block_out_channels": (32,) * 4, "layers_per_block": 1},
    "clip": {
        "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2,
        "patch_size": 32, "projection_dim": 16,
    },
}  # fmt: skip
FULL_SIZE = {
    "unet": {"num_attention_heads": (5, 10, 20, 20)},
    "vae": FOUR_LEVELS | {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2},
    "clip": {
        "hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 16,
        "patch_size": 14, "projection_dim": 1024, "hidden_act": "gelu",
    },
}  # fmt: skip
BUILDERS = {
    "unet": lambda sizes: UNetSpatioTemporalConditionModel(**sizes["unet"]),
    "vae": lambda sizes: AutoencoderKLTemporalDecoder(**sizes["vae"]),
    "image_encoder": lambda sizes: CLIPVisionModelWithProjection(CLIPVisionConfig(**sizes["clip"])),
}


def create_resnet_tensors():
    """Create the tensors of `resnet.pth` independently of `svd.networks.ResNet`."""
    layers = {"initial_conv": (64, 3, 3), "initial_layer.conv1": (256, 64, 3), "initial_layer.conv2": (256, 256, 3)}
    layers["initial_layer.shortcut"] = 256, 64, 1
    layers |= {f"intermediate_layers.{block}.conv{n}": (256, 256, 3) for block in range(10) for n in (1, 2)}
    layers |= {"final_layer.conv1": (128, 256, 3), "final_layer.conv2": (64, 128, 3), "final_layer.conv3": (3, 64, 3)}
    tensors = {}
    for name, (out_channels, in_channels, kernel_size) in layers.items():
        tensors[f"{name}.weight"] = (
            0.6 * torch.randn(out_channels, in_channels, kernel_size, kernel_size) / (kernel_size * in_channels**0.5)
        )
        tensors[f"{name}.bias"] = 0.01 * torch.randn(out_channels)
    # The L1 gradient depends on the signs of differences. Large residuals make them insensitive to rounding.
    tensors["final_layer.conv3.weight"] *= 2000
    return tensors


def write_svd(directory, sizes=SMALL):
    """Write `directory/svd` and UniE2F's three checkpoints. The U-Net and CLIP are stored as the fp16 variant."""
    torch.manual_seed(0)
    for part, build in BUILDERS.items():
        network = build(sizes)
        if part == "unet":
            tuned = {
                name: value for name, value in network.state_dict().items() if "temporal_transformer_block" in name
            }
            torch.save(
                {name: value + 0.01 * torch.randn_like(value) for name, value in tuned.items()}, directory / "unet.pth"
            )
            del tuned
        if part == "vae":
            network.save_pretrained(directory / "svd" / part)
        else:
            network.half().save_pretrained(directory / "svd" / part, variant="fp16")
    torch.save(BUILDERS["vae"](sizes).state_dict(), directory / "vae_event.pth")
    torch.save(create_resnet_tensors(), directory / "resnet.pth")
    return directory
