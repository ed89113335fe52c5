"""Stable Diffusion 2.1 with random weights, as a diffusers directory."""

import json

import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from eventframes.pipelines.hdr.stable_diffusion import KIND, StableFusion
from eventframes.pipelines.nn.weights import save_weights

FOUR_LEVELS = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
SMALL = {
    "unet": {
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        "block_out_channels": (64, 64), "layers_per_block": 1, "attention_head_dim": (2, 2), "cross_attention_dim": 16,
    },
    "vae": {"block_out_channels": (32,) * 4},
    "text": {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2},
}  # fmt: skip
FULL_SIZE = {
    "unet": {"attention_head_dim": (5, 10, 20, 20), "cross_attention_dim": 1024},
    "vae": {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2},
    "text": {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "num_attention_heads": 16},
}


def write_sd(directory, sizes=SMALL, prediction_type="epsilon", vae=None):
    torch.manual_seed(0)
    UNet2DConditionModel(use_linear_projection=True, **sizes["unet"]).half().save_pretrained(directory / "unet")
    (vae or AutoencoderKL(**FOUR_LEVELS, **sizes["vae"])).save_pretrained(directory / "vae")
    vocabulary = {"!": 0, "<|startoftext|>": 1, "<|endoftext|>": 2}
    text = CLIPTextConfig(vocab_size=3, bos_token_id=1, eos_token_id=2, pad_token_id=0, **sizes["text"])
    CLIPTextModel(text).half().save_pretrained(directory / "text_encoder")
    schedule = DDPMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", prediction_type=prediction_type
    )
    schedule.save_pretrained(directory / "scheduler")
    (directory / "tokenizer").mkdir(exist_ok=True)
    (directory / "tokenizer/vocab.json").write_text(json.dumps(vocabulary))
    (directory / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    return directory


def write_controlnet(directory, path):
    """Write the ControlNet in its initial, untrained state."""
    branch = StableFusion(directory, None, torch.float16).steering
    save_weights(branch, KIND, branch.config, path)
    return path
