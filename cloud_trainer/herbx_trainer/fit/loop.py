"""The one training loop. The same seed gives the same weights, whether or not it was killed."""

import copy
import ctypes
import io
import math
import platform
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from herbx_base.durable import write_durably
from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.progress import Progress
from herbx_protocol.manifest import Preprocessing
from herbx_trainer.data.batches import Batches
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.fit.losses import build_loss
from herbx_trainer.network.classifier import Classifier
from herbx_trainer.recipe import FineTuning, ScheduleRecipe

SAVE_EVERY_S = 30.0
_SETTLING_BATCHES = 40


class _Hardware(NamedTuple):
    device: torch.device
    on_gpu: bool
    mixed: bool
    """Run the network in bfloat16, which has FP32's range and so needs no loss scaling."""


@dataclass
class _Progress:
    losses: list[float] = field(default_factory=list)
    best_accuracy: float = -1
    best_weights: dict[str, Any] | None = None


def fit(
    recipe: FineTuning,
    preprocessing: Preprocessing,
    training: Seeds,
    validation: Seeds,
    seed: int,
    report: Progress,
    checkpoint: Path | None = None,
) -> tuple[Classifier, list[float]]:
    """The trained network, on the CPU, and each step's loss. Resumes from `checkpoint`."""
    device, on_gpu, mixed = _prepare_hardware()
    source, schedule = training.source, recipe.schedule
    torch.manual_seed(seed)
    network = Classifier(recipe, len(training.classes))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    loss_of = build_loss(recipe.loss, training.classes, source.authentic, training.counts)
    optimiser = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[schedule.optimiser](
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    progress = _resume(checkpoint, network, optimiser)
    batches = Batches(training, preprocessing, recipe, seed)
    steps = range(len(progress.losses), len(batches))
    saved_s = time.monotonic()
    network.train()
    for step, (crops, targets) in zip(steps, batches.feed(steps, on_gpu), strict=True):
        torch.manual_seed(seed << 32 | step)
        for group in optimiser.param_groups:
            group["lr"] = learning_rate(schedule, step, len(batches))
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            logits = network(crops.to(device))
        loss = loss_of(logits.float(), targets.to(device))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        progress.losses.append(loss.item())
        if not math.isfinite(progress.losses[-1]):
            raise RefusedError("training-diverged", step=step)
        if schedule.checkpoint == "best" and (step + 1) % batches.per_epoch == 0:
            accuracy = _accuracy(network, validation, preprocessing, device)
            if accuracy > progress.best_accuracy:
                progress.best_accuracy = accuracy
                progress.best_weights = copy.deepcopy(network.state_dict())
        if checkpoint and (time.monotonic() - saved_s >= SAVE_EVERY_S or step == steps[-1]):
            _save(checkpoint, network, optimiser, progress)
            saved_s = time.monotonic()
        report(phrase("stage-training", on="GPU" if on_gpu else "CPU"), step + 1, len(batches))
    if progress.best_weights:
        network.load_state_dict(progress.best_weights)
    if schedule.settle_norms:
        samples = batches.feed(range(len(batches))[:_SETTLING_BATCHES], on_gpu)
        torch.optim.swa_utils.update_bn(samples, network, device)
    return network.cpu().eval(), progress.losses


def learning_rate(schedule: ScheduleRecipe, step: int, steps: int) -> float:
    warmup = int(schedule.warmup * steps)
    if step < warmup:
        return schedule.learning_rate * (step + 1) / warmup
    if schedule.decay == "none":
        return schedule.learning_rate
    return schedule.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def _prepare_hardware() -> _Hardware:
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped afresh, and page faults take a third of a step.
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 30)
    torch.backends.cudnn.deterministic = True
    if not torch.cuda.is_available():
        return _Hardware(torch.device("cpu"), on_gpu=False, mixed=False)
    mixed = torch.cuda.is_bf16_supported(including_emulation=False)
    return _Hardware(torch.device("cuda"), on_gpu=True, mixed=mixed)


@torch.no_grad()
def _accuracy(
    network: Classifier, seeds: Seeds, preprocessing: Preprocessing, device: torch.device
) -> float:
    network.eval()
    logits = [network(torch.from_numpy(each).to(device)) for each in seeds.inputs(preprocessing)]
    network.train()
    return float(np.mean(torch.cat(logits).argmax(dim=1).cpu().numpy() == seeds.targets))


def _save(
    path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, progress: _Progress
) -> None:
    content = io.BytesIO()
    torch.save((network.state_dict(), optimiser.state_dict(), vars(progress)), content)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_durably(path, content.getvalue())


def _resume(path: Path | None, network: nn.Module, optimiser: torch.optim.Optimizer) -> _Progress:
    if path is None or not path.exists():
        return _Progress()
    weights, moments, progress = torch.load(path, map_location="cpu", weights_only=True)
    network.load_state_dict(weights)
    optimiser.load_state_dict(moments)
    return _Progress(**progress)
