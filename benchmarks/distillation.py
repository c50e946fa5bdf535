"""Data set distillation after "Fetch and Forge", as an outside arm: `distillation.py key=value ...`.

Fetch: train a detector. Forge: optimise the pixels of a small set of images against its detection loss. Then train
a new detector on that set alone. The arm's time includes all three.
"""

import sys
import tempfile
from copy import copy
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics.data.utils import img2label_paths
from ultralytics.utils import YAML

from leitner import YOLO
from leitner.yolo.arguments import parse

FETCH_SHARE = 0.25  # of the epochs
FORGED_SHARE = 0.25  # of the images
FORGE_STEPS, FORGE_RATE = 20, 0.01


def forge(model: Any, batch: dict[str, Any]) -> torch.Tensor:
    pixels = (batch["img"].float() / 255).requires_grad_()
    optimizer = torch.optim.Adam([pixels], lr=FORGE_RATE)
    for _ in range(FORGE_STEPS):
        optimizer.zero_grad()
        model.loss(batch, model(pixels))[0].sum().backward()
        optimizer.step()
        pixels.data.clamp_(0, 1)
    return (pixels.detach() * 255).round().byte()


def write_forged_set(teacher: YOLO, folder: Path, seed: int) -> Path:
    trainer = teacher.trainer
    model = teacher.model.float().eval().requires_grad_(False).to(trainer.device)
    model.args = trainer.args
    plain = copy(trainer.train_loader.dataset)
    plain.augment = False
    plain.transforms = plain.build_transforms(trainer.args)
    chosen = np.random.default_rng(seed).permutation(len(plain))[: max(round(FORGED_SHARE * len(plain)), 2)]
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
    for images in np.split(chosen, range(trainer.batch_size, len(chosen), trainer.batch_size)):
        batch = plain.collate_fn([plain[image] for image in images])
        batch |= {key: value.to(trainer.device) for key, value in batch.items() if torch.is_tensor(value)}
        for i, (image, pixels) in enumerate(zip(images, forge(model, batch), strict=True)):
            # Without its letterbox, the image fits its label file as it stands.
            (left, top), (height, width) = batch["ratio_pad"][i][1], plain.load_image(image)[2]
            picture = pixels.flip(0).permute(1, 2, 0)[top : top + height, left : left + width].cpu().numpy()
            cv2.imwrite(str(folder / "images" / f"{image}.png"), picture)
            if (labels := Path(img2label_paths([plain.im_files[image]])[0])).exists():
                (folder / "labels" / f"{image}.txt").write_bytes(labels.read_bytes())
    kept = {key: trainer.data[key] for key in ("val", "names", "kpt_shape", "flip_idx") if key in trainer.data}
    YAML.save(folder / "data.yaml", kept | {"train": str(folder / "images")})
    return folder / "data.yaml"


def main(arguments: dict[str, Any]) -> None:
    name = arguments.pop("model")
    arguments["policy"] = "uniform"
    with tempfile.TemporaryDirectory() as scratch:
        teacher = YOLO(name)
        teacher.train(**arguments | {"epochs": max(round(FETCH_SHARE * arguments["epochs"]), 1), "project": scratch})
        forged = write_forged_set(teacher, Path(scratch), arguments["seed"])
        YOLO(name).train(**arguments | {"data": str(forged), "fraction": 1.0})


if __name__ == "__main__":
    main(parse(sys.argv[1:]))
