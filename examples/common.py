"""What the examples share: their command line, a data set, and a small torchvision detector."""

import argparse
from pathlib import Path

import torch
import yaml
from PIL import Image
from torchvision.models import resnet18
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import box_convert
from torchvision.transforms import v2

TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
FLIP = v2.Compose([v2.RandomHorizontalFlip(), TO_FLOAT])


def command_line(description, epochs):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with data.yaml, images/train and labels/train")
    parser.add_argument("--out", type=Path, default=Path("runs/example"), help="a run in this folder is resumed")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--policy", default="auto")
    parser.add_argument("--side", type=int, default=96)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


class YoloFolder(torch.utils.data.Dataset):
    """Stands for your own data set: a PIL image, and a dict of boxes in pixels and labels."""

    def __init__(self, folder, split="train"):
        self.names = yaml.safe_load((folder / "data.yaml").read_text())["names"]
        self.images = sorted((folder / "images" / split).iterdir())
        self.labels = folder / "labels" / split

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = Image.open(self.images[index])
        numbers = (self.labels / f"{self.images[index].stem}.txt").read_text().split()
        rows = torch.tensor([float(number) for number in numbers]).reshape(-1, 5)
        boxes = box_convert(rows[:, 1:], "cxcywh", "xyxy") * torch.tensor(image.size * 2)
        return image, {"boxes": boxes, "labels": rows[:, 0].long()}


def collate(samples):
    images, targets = zip(*samples, strict=True)
    return list(images), list(targets)


def small_fcos(classes, side):
    """FCOS on the first three stages of a ResNet-18, which trains on a CPU."""
    backbone = BackboneWithFPN(resnet18(), {"layer2": "0", "layer3": "1"}, [128, 256], out_channels=64)
    anchors = AnchorGenerator(sizes=((8,), (16,), (32,)), aspect_ratios=((1.0,),) * 3)
    head = FCOSHead(64, num_anchors=1, num_classes=classes, num_convs=2)
    return FCOS(backbone, classes, min_size=side, max_size=side, anchor_generator=anchors, head=head)
