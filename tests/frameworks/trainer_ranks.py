"""Trains the manual's example in several ways, as one of two ranks."""

import os

import torch
import with_trainer
from loader import make_loader

QUIET = {"use_cpu": True, "ddp_backend": "gloo", "report_to": "none", "disable_tqdm": True}


def run(checkpoint=None, **options):
    batches = []

    def watch(module, arguments, batch, output):
        if isinstance(module, with_trainer.Classifier) and module.training:
            batches.append((batch["index"].tolist(), batch["image"].sum((1, 2, 3)).tolist()))

    with torch.nn.modules.module.register_module_forward_hook(watch, with_kwargs=True):
        trainer = with_trainer.train(checkpoint, **QUIET, **options)
    return trainer, {"batches": batches, "weights": trainer.model.state_dict()}


trainer, unbroken = run(save_steps=1)
found = {"unbroken": unbroken}
for step in (1, 3, 4, 5):
    found[step] = run(f"runs/checkpoint-{step}", save_strategy="no")[1]

trainer.compute_metrics = lambda p: {
    "labels": p.label_ids.tolist(),
    "logits": p.predictions.tolist(),
}
found["evaluated"] = trainer.evaluate()
batches = [*make_loader("val", world_size=1)]
whole = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
found["alone"] = {"labels": whole["label"].tolist(), **trainer.model(**whole)}
torch.save(found, f"rank{torch.distributed.get_rank()}.pt")
torch.distributed.barrier()
os._exit(0)  # torch takes seconds to unload
