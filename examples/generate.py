"""Greedy text generation with GPT-2, with all its arithmetic in tile kernels.

pip install "ptile[model]"
python examples/generate.py "The tile is"
"""

import argparse
import json
import sys
import time
from pathlib import Path

import ml_dtypes  # noqa: F401  (safetensors finds bf16 by its name, which this import gives NumPy)
import numpy as np

import ptile as pt
from ptile import kernels

try:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open
    from tokenizers import Tokenizer
except ImportError as error:
    sys.exit(f'error: {error}\nhelp: pip install "ptile[model]"')

DEFAULT_MODEL = "distilbert/distilgpt2"
DTYPES = {"f16": np.float16, "f32": np.float32}
PAGE = 64  # tokens in a page of the cache
SUPPORTED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


def locate(model, name):
    """A file of the model, from its folder or else from the hub."""
    if not Path(model).is_dir():
        return Path(hf_hub_download(str(model), name))
    if not (path := Path(model, name)).is_file():
        raise FileNotFoundError(f"the folder has no {name}")
    return path


def load_tokenizer(model):
    """Since tokenizers 1.0, a tokenizer must be compiled before it is used. transformers still needs an earlier one."""
    tokenizer = Tokenizer.from_file(str(locate(model, "tokenizer.json")))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def pieces(tokenizer, tokens):
    """Yields the text that each token adds. A character may take several tokens, and comes with the last of them."""
    pending = []
    for token in tokens:
        pending.append(token)
        text = tokenizer.decode(pending, skip_special_tokens=True)
        if text.endswith("\N{REPLACEMENT CHARACTER}"):
            yield ""
        else:
            pending.clear()
            yield text


class GPT2:
    """The weights, and the paged keys and values of one sequence.

    What a product reads has the dtype of the weights, as a device's cube requires. The residual stream is f32.
    """

    def __init__(self, model=DEFAULT_MODEL, dtype=np.float16, **options):
        """`options` go to every kernel: `target` and `threads`."""
        self.config = config = json.loads(locate(model, "config.json").read_bytes())
        for key, value in SUPPORTED.items():
            if config.get(key, value) != value:
                raise ValueError(f"its {key} is {config[key]!r}, and this script runs only {value!r}")
        with safe_open(locate(model, "model.safetensors"), "numpy") as file:
            names = [name for name in file.keys() if not name.endswith((".attn.bias", ".attn.masked_bias"))]  # noqa: SIM118
            self.weights = {n.removeprefix("transformer."): file.get_tensor(n).astype(dtype, copy=False) for n in names}
        # A CPU multiplies one row twice as fast by (K, N) as by (N, K), and this is the largest matrix.
        self.head = kernels.permute(self.weights.pop("lm_head.weight", self.weights["wte.weight"]), (1, 0))
        self.dtype, self.options = dtype, options
        self.context, self.width = self.weights["wpe.weight"].shape
        self.heads = config["n_head"]

        # Each layer's matrices are kept as panels of columns, so that every thread reads one run of memory.
        self.panel = self.width // 2 if self.width % 2 == 0 else self.width
        for name, weight in self.weights.items():
            if name.startswith("h.") and weight.ndim == 2:
                self.weights[name] = kernels.permute(weight.reshape(len(weight), -1, self.panel), (1, 0, 2))

        # A server would hand out pages as sequences grow. One sequence can take them in order.
        self.pages = np.arange(-(-self.context // PAGE), dtype=np.int32)[None]
        token = 2 * self.heads, self.width // self.heads  # its keys, and then its values
        self.cache = np.zeros((config["n_layer"], self.pages.size, PAGE, *token), dtype)

    def norm(self, x, name):
        weight, bias, eps = (
            self.weights[f"{name}.weight"],
            self.weights[f"{name}.bias"],
            self.config["layer_norm_epsilon"],
        )
        return kernels.layer_norm(x, weight, bias, eps=eps, out=np.empty(x.shape, self.dtype), **self.options)

    def linear(self, x, name, dtype=None):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        out = np.empty((len(x), len(bias)), dtype or self.dtype)
        panels = out.reshape(len(x), -1, self.panel).swapaxes(0, 1)
        kernels.matmul(x, weight, bias.reshape(-1, 1, self.panel), out=panels, **self.options)
        return out

    def attend(self, qkv, cache, slots, length):
        """`qkv` has each new token's queries, keys and values, and `slots` its row of the cache."""
        heads, qkv = self.heads, qkv.reshape(len(qkv), 3 * self.heads, -1)
        kernels.update_kv_cache(cache, qkv[:, heads:], slots, **self.options)
        joined = np.empty((len(qkv), heads, qkv.shape[2]), self.dtype)
        queries, by_head = qkv[None, :, :heads].swapaxes(1, 2), joined[None].swapaxes(1, 2)
        keys, values = cache[:, :, :heads], cache[:, :, heads:]
        kernels.paged_attention(queries, keys, values, self.pages, length, out=by_head, **self.options)
        return joined.reshape(len(qkv), -1)

    def logits(self, tokens, start=0):
        """The scores of the token after these, which follow `start` tokens that are in the cache already."""
        positions = np.arange(start, start + len(tokens))
        slots, length = self.pages[0, positions // PAGE] * PAGE + positions % PAGE, positions[-1:] + 1
        words = kernels.embedding(self.weights["wte.weight"], np.array(tokens), **self.options)
        places = kernels.embedding(self.weights["wpe.weight"], positions, **self.options)
        x = kernels.add(words, places, out=np.empty(words.shape, np.float32), **self.options)
        for number, cache in enumerate(self.cache):
            layer = f"h.{number}"
            y = self.linear(self.norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            y = self.linear(self.attend(y, cache, slots, length), f"{layer}.attn.c_proj", np.float32)
            x = kernels.add(x, y, **self.options)
            y = self.linear(self.norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            y = self.linear(kernels.gelu(y, approximate="tanh", **self.options), f"{layer}.mlp.c_proj", np.float32)
            x = kernels.add(x, y, **self.options)
        scores = np.empty(self.head.shape[1], np.float32)
        return kernels.matmul(self.norm(x[-1], "ln_f"), self.head, out=scores, **self.options)

    def generate(self, prompt, count):
        """Yields up to `count` tokens, each the likeliest after those before it."""
        tokens, start = prompt, 0
        for _ in range(min(count, self.context + 1 - len(prompt))):
            _, best = kernels.topk(self.logits(tokens, start), 1, **self.options)
            tokens, start = best.tolist(), start + len(tokens)
            yield tokens[0]
            if tokens[0] == self.config.get("eos_token_id"):
                return


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a GPT-2 on the Hugging Face hub, or its folder")
    parser.add_argument("--tokens", type=positive, default=32, help="how many to generate, at most")
    parser.add_argument("--dtype", choices=DTYPES, default="f16", help="of the weights")
    parser.add_argument("--target", choices=["generic", "a2a3", "a5"], default="generic")
    parser.add_argument("--threads", type=positive, help="by default, every core")
    args = parser.parse_args()

    try:
        model = GPT2(args.model, DTYPES[args.dtype], target=args.target, threads=args.threads)
        tokenizer = load_tokenizer(args.model)
    except Exception as error:  # the tokenizer's errors have no class of their own
        fix = "name a GPT-2 on the hub, or a folder with config.json, model.safetensors and tokenizer.json"
        sys.exit(f"error: cannot load {args.model}: {error}\nhelp: {fix}")
    prompt = tokenizer.encode(args.prompt).ids or [model.config["bos_token_id"]]
    if len(prompt) > model.context:
        sys.exit(f"error: the prompt has {len(prompt)} tokens\nhelp: shorten it to {model.context}")

    model.logits(prompt[:1])  # compiles the kernels for single tokens, so that the clock does not count it
    print(args.prompt, end="", flush=True)
    times = []
    for text in pieces(tokenizer, model.generate(prompt, args.tokens)):
        print(text, end="", flush=True)
        times.append(time.perf_counter())
    print(flush=True)
    if len(times) > 1:
        print(
            f"{len(times)} tokens, {(len(times) - 1) / (times[-1] - times[0]):.1f} tokens per second", file=sys.stderr
        )


if __name__ == "__main__":
    try:
        main()
    except pt.PtileError as error:
        sys.exit(str(error))
