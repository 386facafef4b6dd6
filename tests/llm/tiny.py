"""Small seeded language models and tokenizers, in each family's own classes."""

from functools import cache

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

VOCABULARY = 640
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "pad_token_id": 0,
    "eos_token_id": 2,
}


def tiny_model(family="qwen3", seed=0, **changes):
    """Its gains and biases are random too, so that leaving one out shows."""
    sizes = SIZES | ({} if family == "qwen3" else {"hidden_size": 96})
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


@cache
def tiny_tokenizer(style="bytes"):
    """Its tokens merge digits, signs and commas freely. "pieces" is SentencePiece's style."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=style == "pieces"))
    if style == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(r" ?[a-zA-Z]+|[-\d., ]{1,6}"), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = ["\n", *map(chr, range(33, 127))]
    numbers = [f"{(i * 37 % 2000 - 500) / 10 ** (i % 3):g}" for i in range(1200)]
    words = "the series goes up or down or upward, says the user to the assistant.\n"
    corpus = [words] * 40 + [", ".join(numbers), ",".join(numbers)]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=SPECIAL[2],
        pad_token=SPECIAL[0],
        chat_template=TEMPLATE,
    )


def random_ids(length, seed=0):
    return torch.randint(3, VOCABULARY, (length,), generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def plain_logprobs(model, group):
    """Each drawn token's log-probability, from one uncached forward of prompt and answer."""
    tokens, embed = group.tokens.to(model.device), model.get_input_embeddings()
    prompt = group.prompt.to(model.device)
    prompt = embed(prompt) if prompt.ndim == 1 else prompt
    inputs = torch.cat([prompt.expand(len(tokens), -1, -1), embed(tokens.clamp(0))], dim=1)
    logits = model(inputs_embeds=inputs[:, :-1], use_cache=False).logits[:, len(prompt) - 1 :]
    logits = logits.float().cpu() / (group.temperature or 1)
    if group.allowed is not None:
        open_tokens = torch.zeros_like(logits, dtype=torch.bool)
        open_tokens[..., group.allowed] = group.mask
        logits = logits.masked_fill(~open_tokens, -torch.inf)
    scores = logits.log_softmax(-1).gather(2, group.tokens.clamp(0)[..., None])[..., 0]
    return scores.masked_fill(group.tokens < 0, 0)


def assert_drawn_from(model, groups, tolerance=2e-4):
    for group in groups:
        expected = plain_logprobs(model, group)
        torch.testing.assert_close(group.logprobs, expected, atol=tolerance, rtol=0)


def greedy(model, ids, steps):
    inputs = torch.as_tensor(ids, device=model.device)[None]
    mask = torch.ones_like(inputs)
    output = model.generate(inputs, attention_mask=mask, do_sample=False, max_new_tokens=steps)
    return output[0, len(ids) :].tolist()
