"""llama.cpp's server on the loopback address, serving a float32 Llama that transformers holds."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tsrt.llm import RemoteLLM


def write_gguf(model, tokenizer, path):
    gguf = pytest.importorskip("gguf")
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    added, kinds = tokenizer.get_added_vocab(), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in added else kinds.NORMAL for t in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        weight = weight.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # it rotates neighbours, not halves
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, [".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(model, tokenizer, folder, *options):
    """Yields the server's URL once it answers."""
    write_gguf(model, tokenizer, folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [
        "llama-server",
        "-m",
        folder / "model.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        *options,
    ]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as server,
    ):
        try:
            url = f"http://127.0.0.1:{port}/v1"
            RemoteLLM(url, "model", retries=6).sample(["a"], max_tokens=1)  # 503 while it loads
            yield url
        finally:
            server.kill()
            (folder / "model.gguf").unlink()
