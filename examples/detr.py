"""Fine-tuning DETR under the Trainer of `transformers`, with object packing and checkpoints.

pip install ".[transformers]" timm
python examples/detr.py shapes --side 320
"""

from functools import partial

from common import YoloFolder, command_line
from torchvision.ops import box_convert
from torchvision.transforms import v2
from transformers import AutoImageProcessor, AutoModelForObjectDetection, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from leitner.integrations.packed import PackedDataset
from leitner.integrations.transformers import ScheduledTrainer

MODEL = "facebook/detr-resnet-50"


def collate(samples, processor):
    """The processor takes labels as COCO writes them."""
    annotations = []
    for _, target in samples:
        rows = zip(box_convert(target["boxes"], "xyxy", "xywh").tolist(), target["labels"].tolist(), strict=True)
        objects = [{"bbox": box, "area": box[2] * box[3], "category_id": label} for box, label in rows]
        annotations.append({"image_id": 0, "annotations": objects})
    return dict(processor([image for image, _ in samples], annotations=annotations, return_tensors="pt"))


if __name__ == "__main__":
    args = command_line(__doc__, epochs=10)
    set_seed(args.seed)
    source = YoloFolder(args.data)
    dataset = PackedDataset(source, args.side, v2.RandomHorizontalFlip(), cache=True)
    schedule = dataset.schedule(args.epochs, args.policy, args.seed)
    processor = AutoImageProcessor.from_pretrained(MODEL, do_resize=False)
    model = AutoModelForObjectDetection.from_pretrained(
        MODEL, num_labels=len(source.names), ignore_mismatched_sizes=True
    )
    settings = TrainingArguments(
        args.out,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch,
        dataloader_num_workers=args.workers,
        dataloader_persistent_workers=args.workers > 0,
        remove_unused_columns=False,
        logging_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        seed=args.seed,
    )
    trainer = ScheduledTrainer(
        model,
        settings,
        data_collator=partial(collate, processor=processor),
        train_dataset=dataset,
        processing_class=processor,
        schedule=schedule,
        scoring_dataset=dataset.for_scoring(),
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(args.out) if args.out.exists() else None)
    print(f"{schedule.ledger.visits.sum()} samples, {schedule.tier_sizes()}")
