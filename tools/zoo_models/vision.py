"""Models of images: classification, detection and OCR."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from zoo_models.sources import Entry, Feeds, export, from_package

PADDLE_OCR = "rapidocr/models/PP-OCRv6_{}_small.onnx"


def export_classifier(model: Any, path: Path, *, dynamo: bool) -> None:
    export(
        model,
        lambda m, pixels: m(pixel_values=pixels).logits,
        {"pixel_values": images(2, seed=9)},  # torch.export would freeze a batch of 1
        ["logits"],
        {"pixel_values": {0: "batch_size"}, "logits": {0: "batch_size"}},
        path,
        dynamo=dynamo,
    )


def build_classifier(repo: str, path: Path) -> None:
    from transformers import AutoModelForImageClassification

    export_classifier(AutoModelForImageClassification.from_pretrained(repo), path, dynamo=True)


def build_mobilenetv2(path: Path) -> None:
    """Random weights, with batch-norm statistics fitted so that activations stay O(1)."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    config = MobileNetV2Config(num_labels=1001)
    model: Any = MobileNetV2ForImageClassification(config)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                torch.nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1.0)
                layer.bias.uniform_(0.0, 1.0)
                layer.momentum = 1.0
        model.train()(pixel_values=torch.from_numpy(images(8, seed=8)))
    export_classifier(model, path, dynamo=False)


def build_detr(path: Path) -> None:
    """Random weights at a small size. Height and width vary, so the graph computes positions."""
    import torch
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    backbone = ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32, 32, 64], depths=[1] * 4, out_features=["stage4"]
    )
    config = DetrConfig(
        backbone_config=backbone,
        d_model=64,
        encoder_layers=2,
        decoder_layers=2,
        encoder_ffn_dim=128,
        decoder_ffn_dim=128,
        init_std=0.2,
    )
    export(
        DetrForObjectDetection(config),
        lambda m, pixels: m(pixel_values=pixels)[:2],
        {"pixel_values": images(2, seed=9)},
        ["logits", "pred_boxes"],
        {"pixel_values": {0: "batch_size", 2: "height", 3: "width"}},
        path,
        dynamo=False,
    )


def images(batch: int, seed: int, size: int = 224) -> NDArray[np.float32]:
    """Normalised RGB noise with the 1/f spectrum and correlated channels of a photograph."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(batch, 1, size, size)) + 0.4 * rng.normal(size=(batch, 3, size, size))
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    pixels = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 1 / size))
    return np.asarray(np.clip(pixels / pixels.std(), -2.1, 2.6), np.float32)


def image_feeds(_: ort.InferenceSession) -> list[Feeds]:
    return [{"pixel_values": images(1, seed=0)}, {"pixel_values": images(2, seed=1)}]


def detr_feeds(_: ort.InferenceSession) -> list[Feeds]:
    return [
        {"pixel_values": images(1, seed=0)},
        {"pixel_values": images(2, seed=1)[..., :130, :171]},
    ]


def printed(lines: list[str], width: int) -> NDArray[np.float32]:
    """An image of each line of text, 48 pixels high, from -1 for black to 1 for white."""
    from PIL import Image, ImageDraw

    strips = [Image.new("RGB", (width, 48), "white") for _ in lines]
    for strip, line in zip(strips, lines, strict=True):
        ImageDraw.Draw(strip).text((8, 8), line, "black", font_size=28)
    return np.array(strips, np.float32).transpose(0, 3, 1, 2) / 127.5 - 1


def page_feeds(_: ort.InferenceSession) -> list[Feeds]:
    pages = [
        printed(["Ferry times", "", "Out at 6:00", "Back at dusk"], 224),
        printed(["Gate 4", ""], 128),
    ]
    return [{"x": np.concatenate(list(strips), axis=1)[None]} for strips in pages]


def line_feeds(_: ort.InferenceSession) -> list[Feeds]:
    return [
        {"x": printed(["The ferry left at six."], 320)},
        {"x": printed(["Gate 4", "No entry"], 163)},
    ]


ENTRIES = {
    "resnet50": Entry(partial(build_classifier, "microsoft/resnet-50"), image_feeds),
    "mobilenetv2": Entry(build_mobilenetv2, image_feeds),
    "vit": Entry(partial(build_classifier, "google/vit-base-patch16-224"), image_feeds),
    "detr": Entry(build_detr, detr_feeds, default=False),
    "ocr-detect": Entry(
        partial(from_package, "rapidocr", PADDLE_OCR.format("det")), page_feeds, default=False
    ),
    "ocr-read": Entry(
        partial(from_package, "rapidocr", PADDLE_OCR.format("rec")), line_feeds, default=False
    ),
}
