"""The three networks of Stable Diffusion, at a small size and with random weights."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from zoo_models.sources import Entry, Feeds, export, sibling

TEXT_WIDTH, TOKENS, VOCABULARY = 64, 77, 1000
LATENT_AXES = {0: "batch", 2: "height", 3: "width"}
UNET_AXES = {"sample": LATENT_AXES, "encoder_hidden_states": {0: "batch", 1: "tokens"}}


def noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def seeded(architecture: Any, *arguments: Any, **options: Any) -> Any:
    """Norms start with gains of 1 and no bias, which would hide a mix-up of either."""
    import torch

    torch.manual_seed(0)
    module = architecture(*arguments, **options)
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def denoising(batch: int, height: int, width: int, text_width: int = TEXT_WIDTH) -> Feeds:
    return {
        "sample": noise(batch, 4, height, width),
        "timestep": np.array([30.0 * height], np.float32),
        "encoder_hidden_states": noise(batch, TOKENS, text_width),
    }


def export_unet(unet: Any, path: Path, **options: Any) -> None:
    example = denoising(2, 16, 16, unet.config.cross_attention_dim)
    call = lambda m, *inputs: m(*inputs).sample  # noqa: E731
    export(unet, call, example, ["out_sample"], UNET_AXES, path, dynamo=False, **options)


def build_unet(path: Path) -> None:
    from diffusers import UNet2DConditionModel

    unet = seeded(
        UNet2DConditionModel,
        block_out_channels=(32, 64, 64),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=4,
        cross_attention_dim=TEXT_WIDTH,
    )
    export_unet(unet, path)


def build_text_encoder(path: Path) -> None:
    from transformers import CLIPTextConfig, CLIPTextModel

    config = CLIPTextConfig(
        vocab_size=VOCABULARY,
        hidden_size=TEXT_WIDTH,
        intermediate_size=4 * TEXT_WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=VOCABULARY - 2,
        eos_token_id=VOCABULARY - 1,
    )
    export(
        seeded(CLIPTextModel, config),
        lambda m, ids: m(ids).to_tuple(),
        prompts(2),
        ["last_hidden_state", "pooler_output"],
        {"input_ids": {0: "batch"}},
        path,
        dynamo=True,
    )


def prompts(batch: int) -> Feeds:
    ids = np.random.default_rng(batch).integers(0, VOCABULARY - 2, (batch, TOKENS), np.int32)
    ids[:, 0], ids[:, 9:] = VOCABULARY - 2, VOCABULARY - 1
    return {"input_ids": ids}


def build_vae(path: Path) -> None:
    """There and back: the mean of an image's latents, and the image that they decode to."""
    from diffusers import AutoencoderKL

    def call(vae: Any, image: Any) -> Any:
        latents = vae.encode(image).latent_dist.mean
        return latents, vae.decode(latents).sample

    vae = seeded(
        AutoencoderKL,
        block_out_channels=(16, 32, 32),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        norm_num_groups=8,
    )
    example, axes = {"image": noise(2, 3, 32, 32)}, {"image": LATENT_AXES}
    export(vae, call, example, ["latents", "decoded"], axes, path, dynamo=False)


def build_fused(kind: str, path: Path) -> None:
    """What ONNX Runtime's optimiser makes for a GPU. Its CPU provider cannot run that."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    optimize_by_fusion(sibling(f"sd-{kind}", path), kind).save_model_to_file(str(path))


def unet_feeds(_: ort.InferenceSession) -> list[Feeds]:
    return [denoising(2, 32, 32), denoising(1, 16, 24)]


def vae_feeds(_: ort.InferenceSession) -> list[Feeds]:
    return [{"image": noise(1, 3, 64, 64)}, {"image": noise(2, 3, 32, 48)}]


Named = partial(Entry, default=False)
Fused = partial(Named, answers_of_base=True)

ENTRIES = {
    "sd-text-encoder": Named(build_text_encoder, lambda _: [prompts(2), prompts(1)]),
    "sd-unet": Named(build_unet, unet_feeds),
    "sd-unet-fused": Fused(partial(build_fused, "unet"), unet_feeds, base="sd-unet"),
    "sd-vae": Named(build_vae, vae_feeds),
    "sd-vae-fused": Fused(partial(build_fused, "vae"), vae_feeds, base="sd-vae"),
}
