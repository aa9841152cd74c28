"""PyTorch: a compiled decoder from transformers, and a training step captured as it is."""

from collections.abc import Callable
from typing import Any

import torch
from harness import Running, main


def decoder() -> Running:
    import transformers

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shape = transformers.LlamaConfig(
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=12,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        max_position_embeddings=512,
    )
    model = transformers.LlamaForCausalLM(shape).cuda().half().eval()
    cache = transformers.StaticCache(config=shape, max_cache_len=512)
    token = torch.ones(1, 1, dtype=torch.long, device="cuda")
    logits: list[Any] = [None]
    position = torch.zeros(1, dtype=torch.long, device="cuda")

    def forward(token: Any, position: Any) -> Any:
        return model(token, position_ids=position[None], past_key_values=cache, use_cache=True).logits

    def step(forward: Callable[[Any, Any], Any]) -> None:
        logits[0] = forward(token, position).clone()
        token.copy_(logits[0].argmax(-1))
        position.add_(1)

    # The first step fills the cache's tensors in, which a compiled one must find there.
    compiled = torch.compile(forward, mode="reduce-overhead")
    step(forward)
    return Running(lambda: step(compiled), torch.cuda.synchronize, lambda: logits[0].float().cpu().numpy())


def training() -> Running:
    torch.manual_seed(0)
    nn = torch.nn
    layers = [part for _ in range(6) for part in (nn.Linear(128, 128), nn.LayerNorm(128), nn.Tanh())]
    model = nn.Sequential(*layers).cuda()
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-4, capturable=True)
    x, y = torch.randn(2, 256, 128, device="cuda")

    def train() -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimiser.step()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            train()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train()
    return Running(graph.replay, torch.cuda.synchronize, lambda: model[0].weight.detach().cpu().numpy())


if __name__ == "__main__":
    main({"torch_decode": decoder, "torch_train": training})
