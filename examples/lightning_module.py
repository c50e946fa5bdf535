"""The same detector under Lightning, with object packing and checkpoints.

python examples/lightning_module.py shapes
"""

import lightning
import torch
from common import FLIP, TO_FLOAT, YoloFolder, collate, command_line, small_fcos
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from leitner.integrations.lightning import ScheduleCallback
from leitner.integrations.packed import PackedDataset


class Detector(lightning.LightningModule):
    def __init__(self, classes, side):
        super().__init__()
        self.model = small_fcos(classes, side)

    def forward(self, images):
        return self.model(images)

    def training_step(self, batch):
        loss = sum(self.model(*batch).values())
        self.log("loss", loss, prog_bar=True, batch_size=len(batch[0]))
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches  # of full epochs; the callback keeps the rate in step
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


if __name__ == "__main__":
    args = command_line(__doc__, epochs=20)
    lightning.seed_everything(args.seed, workers=True)
    source = YoloFolder(args.data)
    dataset = PackedDataset(source, args.side, FLIP, cache=True)
    schedule = dataset.schedule(args.epochs, args.policy, args.seed)
    callback = ScheduleCallback(schedule, scoring_data=dataset.for_scoring(TO_FLOAT))
    workers = {"num_workers": args.workers, "persistent_workers": args.workers > 0}
    loader = DataLoader(dataset, args.batch, sampler=callback.sampler, collate_fn=collate, **workers)

    checkpoints = ModelCheckpoint(args.out, save_last=True, enable_version_counter=False)
    trainer = lightning.Trainer(max_epochs=args.epochs, callbacks=[callback, checkpoints], logger=False)
    last = args.out / "last.ckpt"
    trainer.fit(Detector(len(source.names), args.side), loader, ckpt_path=last if last.exists() else None)
    print(f"{schedule.ledger.visits.sum()} samples, {schedule.tier_sizes()}")
