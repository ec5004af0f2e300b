"""The script of the rule `train`: a linear classifier of small pictures."""

from pathlib import Path

import torch

import feedrate

rule = snakemake  # noqa: F821
training = feedrate.Loader(Path(rule.input.training).parent, size=32)
testing = feedrate.Loader(Path(rule.input.testing).parent, workload="eval", size=32)
classes = training.dataset.classes

model = torch.nn.Linear(3 * 32 * 32, len(classes))
optimiser = torch.optim.Adam(model.parameters())
for _ in range(rule.params.epochs):
    for batch in training:
        logits = model(batch["image"].flatten(1) / 255)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, batch["label"]).backward()
        optimiser.step()

right = 0
for batch in testing:
    guesses = model(batch["image"].flatten(1) / 255).argmax(1)
    # Each dataset numbers its own classes, so they are compared by name.
    for guess, label in zip(guesses, batch["label"], strict=True):
        right += classes[guess] == testing.dataset.classes[label]
counts = f"trained on {len(training.dataset)}, right on {right} of {len(testing.dataset)}"
Path(rule.output[0]).write_text(f"{counts}\n")
