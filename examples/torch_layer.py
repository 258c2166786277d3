"""Train a PyTorch denoiser whose middle layer is the posterior mean, with a trained prior.

The signals are short sums of unknown basis vectors, and their lengths vary. An orthogonal layer
learns the basis. A fixed cut-off is shared by all signals; the posterior adapts it to each.

Run ``python examples/torch_layer.py figure.png``.
"""

import sys

import matplotlib.pyplot as plt
import torch
from torch import nn

from pinsker.torch import ShrinkLayer

LENGTH = 24
NOISE = 0.3
CUTOFFS = (12, 16, 20)


class FixedCutoff(nn.Module):
    def __init__(self, cutoff):
        super().__init__()
        self.mask = torch.arange(LENGTH) < cutoff

    def forward(self, x):
        return x * self.mask


class Denoiser(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.basis = nn.utils.parametrizations.orthogonal(nn.Linear(LENGTH, LENGTH, bias=False))
        self.layer = layer

    def forward(self, y):
        return self.layer(self.basis(y)) @ self.basis.weight


def draw_batch(basis, batch_size):
    lengths = 1 + (19 * torch.rand(batch_size, 1) ** 2).long()
    clean = (torch.randn(batch_size, LENGTH) * (torch.arange(LENGTH) < lengths)) @ basis
    return clean + NOISE * torch.randn(batch_size, LENGTH), clean


def train_denoiser(layer, step_count=300):
    """Return the error on held-out signals after every 20 steps."""
    torch.manual_seed(0)
    basis = torch.linalg.qr(torch.randn(LENGTH, LENGTH)).Q
    model = Denoiser(layer)
    held_out, truth = draw_batch(basis, 4000)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, step_count)
    errors = []
    for step in range(1, step_count + 1):
        noisy, clean = draw_batch(basis, 256)
        optimiser.zero_grad()
        nn.functional.mse_loss(model(noisy), clean).backward()
        optimiser.step()
        schedule.step()
        if step % 20 == 0:
            errors.append(nn.functional.mse_loss(model(held_out), truth).item())
    return errors


def main(figure_path):
    layers = {"posterior mean": ShrinkLayer(noise=NOISE)}
    layers |= {f"cut-off {n}": FixedCutoff(n) for n in CUTOFFS}
    curves = {name: train_denoiser(layer) for name, layer in layers.items()}
    figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
    for name, errors in curves.items():
        ax.plot(range(20, 20 * len(errors) + 1, 20), errors, label=name)
    ax.set(xlabel="step", ylabel="held-out squared error", ylim=(0, 0.1))
    ax.legend()
    figure.savefig(figure_path, dpi=110)
    return {name: errors[-1] for name, errors in curves.items()}


if __name__ == "__main__":
    for name, error in main(sys.argv[1]).items():
        print(f"{name}: {error:.4f}")
