"""llama.cpp decoding a token a step, through llama-cpp-python built for CUDA. The weights are random, in Q8_0."""

import os
import tempfile
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np
from harness import Running, SetUp, main


def write_model(path: str, layers: int, width: int, hidden: int, heads: int, shared_heads: int, words: int) -> None:
    file, random, narrow = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0), width // heads * shared_heads
    file.add_block_count(layers)
    file.add_embedding_length(width)
    file.add_feed_forward_length(hidden)
    file.add_head_count(heads)
    file.add_head_count_kv(shared_heads)
    file.add_context_length(2048)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_vocab_size(words)
    file.add_tokenizer_model("none")

    def matrix(name: str, rows: int, columns: int) -> None:
        blocks = random.integers(0, 256, (rows, columns // 32, 34), np.uint8)
        blocks[..., :2] = np.frombuffer(np.float16(3e-4).tobytes(), np.uint8)
        file.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q8_0)

    matrix("token_embd", words, width)
    file.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for n in range(layers):
        for name in ("attn_norm", "ffn_norm"):
            file.add_tensor(f"blk.{n}.{name}.weight", np.ones(width, np.float32))
        for name, rows, columns in [
            ("attn_q", width, width),
            ("attn_k", narrow, width),
            ("attn_v", narrow, width),
            ("attn_output", width, width),
            ("ffn_gate", hidden, width),
            ("ffn_up", hidden, width),
            ("ffn_down", width, hidden),
        ]:
            matrix(f"blk.{n}.{name}", rows, columns)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def decoder(**shape: int) -> SetUp:
    def set_up() -> Running:
        with tempfile.TemporaryDirectory() as folder:
            write_model(path := os.path.join(folder, "model.gguf"), **shape)
            llama.llama_backend_init()
            options = llama.llama_model_default_params()
            options.n_gpu_layers = 999
            model = llama.llama_model_load_from_file(path.encode(), options)
        options = llama.llama_context_default_params()
        options.n_ctx = 2048
        context, token = llama.llama_init_from_model(model, options), (llama.llama_token * 1)(1)

        def logits() -> Any:
            return np.ctypeslib.as_array(llama.llama_get_logits(context), (shape["words"],))

        def step() -> None:
            if status := llama.llama_decode(context, llama.llama_batch_get_one(token, 1)):
                raise RuntimeError(f"llama_decode gave {status}")
            token[0] = int(logits().argmax())

        return Running(step, lambda: None, logits)

    return set_up


if __name__ == "__main__":
    # The shape of Qwen2.5-0.5B.
    main({"llama_decode": decoder(layers=24, width=896, hidden=4864, heads=14, shared_heads=2, words=151936)})
