"""Tiny language models with random weights, saved as a user's folder would be."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

WORDS = ["<s>", "<unk>", "good", "bad", *string.ascii_lowercase]
WIDTH = 16
_SHARED = {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.3}
_LLAMA_LIKE = {
    "hidden_size": WIDTH,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
# Between them: a bias, learned positions, logits that are capped after the head, and no attention at all.
ARCHITECTURES = {
    "qwen2": _LLAMA_LIKE | {"tie_word_embeddings": True},
    "gpt2": {"n_embd": WIDTH, "n_layer": 2, "n_head": 2},
    "gemma2": _LLAMA_LIKE | {"head_dim": 8, "final_logit_softcapping": 2.0},
    "mamba": {"hidden_size": WIDTH, "num_hidden_layers": 1, "state_size": 4},
}


def tiny_network(architecture="qwen2", seed=0):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(architecture, **_SHARED, **ARCHITECTURES[architecture])
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def save_tiny(folder, architecture="gpt2", seed=0):
    """Its tokenizer ignores case, so "A" and "a" are one token."""
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", unk_token="<unk>"
    )
    wrapped.save_pretrained(folder)
    tiny_network(architecture, seed).save_pretrained(folder)
    return str(folder)
