"""A small transformer under torch.compile(mode="reduce-overhead"): Triton's kernels have PTX, and cuBLAS's do not."""

import hashlib
import statistics
import time

import torch

WIDTH, HEADS, TOKENS, LAYERS = 128, 4, 16, 4


def norm(values: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(values, (WIDTH,))


def model(x: torch.Tensor, layers: list[list[torch.Tensor]]) -> torch.Tensor:
    for attend, merge, widen, narrow in layers:
        queries, keys, values = (norm(x) @ attend).view(TOKENS, 3, HEADS, -1).permute(1, 2, 0, 3).contiguous()
        scores = (norm_heads(queries) @ norm_heads(keys).transpose(1, 2)).softmax(-1)
        x = x + (scores @ values).transpose(0, 1).reshape(TOKENS, WIDTH) @ merge
        x = x + torch.nn.functional.gelu(norm(x) @ widen) @ narrow
    return (x - x.mean(0)).log_softmax(-1)


def norm_heads(values: torch.Tensor) -> torch.Tensor:
    return values * values.square().mean(-1, keepdim=True).rsqrt()


def main() -> None:
    torch.manual_seed(0)
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    layers = [[torch.randn(shape, device="cuda") / WIDTH for shape in shapes] for _ in range(LAYERS)]
    for layer in layers:
        for weights in layer:
            torch._dynamo.mark_static_address(weights)
    compiled = torch.compile(model, mode="reduce-overhead")
    times = []
    with torch.no_grad():
        for step in range(6000):
            x = torch.randn(TOKENS, WIDTH, device="cuda")
            torch.cuda.synchronize()
            start = time.perf_counter()
            result = compiled(x, layers)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if step % 100 == 0:
                print(step, hashlib.sha256(result.cpu().numpy().tobytes()).hexdigest())
    print(f"time {statistics.median(times[-2000:]) * 1e6:.1f}")


if __name__ == "__main__":
    main()
