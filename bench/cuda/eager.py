"""Trains a small network in eager PyTorch, with no graph. It prints a digest of the weights, and the µs of a step."""

import hashlib
import statistics
import time

import torch

BATCHES = 60
STEPS_IN_A_BATCH = 20


def main() -> None:
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(128, 128), torch.nn.GELU())]
    network = torch.nn.Sequential(*layers).cuda()
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
    inputs, targets = torch.randn(2, 8, 64, 128, device="cuda")
    times = []
    for _ in range(BATCHES):
        start = time.perf_counter()
        for step in range(STEPS_IN_A_BATCH):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(inputs[step % 8]), targets[step % 8]).backward()
            optimiser.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS_IN_A_BATCH * 1e6)
    weights = torch.cat([weight.detach().flatten() for weight in network.parameters()])
    print(hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest())
    print("time", statistics.median(times[BATCHES // 2 :]))


main()
