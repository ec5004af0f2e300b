"""Trains the manual's example in several ways. Lightning runs this file again for rank 1."""

import os
from contextlib import suppress

import lightning
import torch
import with_lightning
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from loader import make_loader


class Interrupted(Exception):
    pass


class Watch(Callback):
    def __init__(self, stop_at=None):
        self.batches, self.validated, self.stop_at = [], [], stop_at

    def on_train_batch_start(self, trainer, model, batch, number):
        if trainer.global_step == self.stop_at:
            raise Interrupted
        self.batches.append((batch["index"].tolist(), batch["image"].sum((1, 2, 3)).tolist()))

    def on_validation_start(self, trainer, model):
        self.validated = []

    def on_validation_batch_start(self, trainer, model, batch, number):
        self.validated += batch["index"].tolist()


class WithItsOwnLoader(with_lightning.Classifier):
    def train_dataloader(self):
        return make_loader()


QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}
QUIET |= {"enable_model_summary": False}


def run(checkpoint=None, stop_at=None, saving=(), **options):
    watch, weights = Watch(stop_at), None
    with suppress(Interrupted):
        how = {"callbacks": [watch, *saving], "enable_checkpointing": bool(saving), **QUIET}
        weights = with_lightning.train(checkpoint, **how, **options).state_dict()
    torch.distributed.barrier()
    return {"batches": watch.batches, "validated": watch.validated, "weights": weights}


found = {"unbroken": run()}  # whose loaders are older than the process group
every = {"dirpath": "saved", "save_top_k": -1}
steps = ModelCheckpoint(filename="{step}", every_n_train_steps=1, **every)
run(stop_at=7, saving=[steps, ModelCheckpoint(filename="{epoch}", **every)])
for name in ("step=1", "step=3", "step=4", "step=5", "step=7", "epoch=0", "epoch=1"):
    found[name] = run(f"saved/{name}.ckpt")

run(max_steps=4, max_epochs=None, saving=[ModelCheckpoint("cut", "first")])
run("cut/first.ckpt", max_steps=7, max_epochs=None, saving=[ModelCheckpoint("cut", "second")])
found["max_steps"] = run("cut/second.ckpt", max_steps=9, max_epochs=None)
run(
    stop_at=5,
    limit_train_batches=2,
    saving=[ModelCheckpoint("cut", "limited", every_n_train_steps=4)],
)
found["limited, resumed"] = run("cut/limited.ckpt", limit_train_batches=2)

watch = Watch()
options = {"devices": 2, "strategy": "ddp", "max_epochs": 3, "enable_checkpointing": False}
lightning.Trainer(callbacks=[watch], limit_train_batches=2, **options, **QUIET).fit(
    WithItsOwnLoader()
)
found["limited"] = {"batches": watch.batches}
torch.save(found, f"rank{torch.distributed.get_rank()}.pt")
torch.distributed.barrier()
os._exit(0)  # torch takes seconds to unload
