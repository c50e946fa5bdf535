"""Run under torchrun by test_ranks.py: trains, and writes down what this rank did."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from support import train

from leitner import YOLO

folder, data, model, runs = Path(sys.argv[1]), sys.argv[2], sys.argv[3], json.loads(sys.argv[4])
rank = int(os.environ["RANK"])
for name, arguments in runs.items():
    batches = []

    def count(trainer, batches=batches, fatal=arguments.pop("rank_1_dies_in", None)):  # noqa: B008
        batches.append(trainer.epoch)
        trainer.ema.updates += 1000  # so that auto freezes layers, as in a long run
        if rank == 1 and trainer.epoch == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    if earlier_name := arguments.pop("update_of", None):
        torch.distributed.barrier()  # until rank 0 has finished that run's files
        yolo = YOLO(folder / earlier_name / "weights" / "best.pt")
        yolo.update(name=name, **arguments)
        trainer = yolo.trainer
    else:
        trainer = train(folder, data, model=model, name=name, callbacks={"on_train_batch_end": count}, **arguments)
    notes = {
        "batches": batches,
        "weights": sum(weight.double().sum().item() for weight in trainer.model.parameters()),
        "ledger": {key: column.tolist() for key, column in trainer.schedule.ledger.state().items()},
        "history": trainer.schedule.history.rows.tolist(),
    }
    (folder / f"{name}-{rank}.json").write_text(json.dumps(notes))
