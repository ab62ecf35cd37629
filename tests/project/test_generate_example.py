"""examples/generate.py against transformers. The first run downloads the model."""

import json
import re

import numpy as np
import pytest
import torch

from tests.support.common import ROOT, import_file, python

SCRIPT = ROOT / "examples" / "generate.py"
PROMPTS = [
    "The best way to learn a language is",
    "In 1969,",
    "A kernel moves tiles from global memory into on-chip buffers, computes on them and stores the results. " * 2
    + "Between those steps, the programmer has to",  # its continuation crosses into a second page of the cache
]
F16_BOUND = 0.25  # of the error in a logit, as docs/transformer.md states it

generate = import_file(SCRIPT)


@pytest.fixture
def recorded():
    """For each prompt: its tokens, the 32 that transformers adds to it, and their logits."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(generate.DEFAULT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(generate.DEFAULT_MODEL, dtype=torch.float32)
    runs, threads = [], torch.get_num_threads()
    torch.set_num_threads(1)  # its idle threads spin, which starves other tests
    for prompt in PROMPTS:
        given = tokenizer(prompt, return_tensors="pt")
        made = model.generate(
            **given, max_new_tokens=32, do_sample=False, return_dict_in_generate=True, output_logits=True
        )
        runs.append((given.input_ids[0].tolist(), made.sequences[0, -32:].tolist(), torch.cat(made.logits).numpy()))
    torch.set_num_threads(threads)
    return runs, tokenizer


def test_distilgpt2(recorded):
    """One test, so that several workers do not each load the model."""
    runs, tokenizer = recorded
    assert len(runs[2][0]) < generate.PAGE < len(runs[2][0]) + 31
    model = generate.GPT2(dtype=np.float32, threads=1)
    for prompt, tokens, _ in runs:
        assert list(model.generate(prompt, 32)) == tokens

    model = generate.GPT2(dtype=np.float16, threads=1)
    for prompt, tokens, logits in runs:
        got = [model.logits(prompt), *(model.logits([t], len(prompt) + k) for k, t in enumerate(tokens[:-1]))]
        assert np.abs(np.array(got) - logits).max() < F16_BOUND

    without_peers = "import runpy, sys; sys.modules.update(torch=None, transformers=None); del sys.argv[0]; "
    run = "runpy.run_path(sys.argv[0], run_name='__main__')"
    done = python("-c", without_peers + run, SCRIPT, PROMPTS[0], "--tokens", 4, "--dtype", "f32")
    assert done.stdout == PROMPTS[0] + tokenizer.decode(runs[0][1][:4]) + "\n", done.stderr
    assert re.search(r"4 tokens, [\d.]+ tokens per second", done.stderr)


def test_a_model_in_a_folder_runs_on_a_device(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "n_positions": 70, "n_embd": 40, "n_layer": 2, "n_head": 2}
    peer = GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.3, bos_token_id=None, eos_token_id=None)).eval()
    peer.save_pretrained(tmp_path)
    prompt = list(range(66))
    tokens = list(generate.GPT2(tmp_path, np.float32, target="a2a3").generate(prompt, 32))
    assert len(tokens) == 5  # the context is full
    assert tokens == peer(torch.tensor([prompt + tokens[:-1]])).logits[0, -5:].argmax(-1).tolist()


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    done = python(SCRIPT, "--model", tmp_path)
    assert done.returncode == 1
    assert "model_type is 'llama'" in done.stderr and "Traceback" not in done.stderr


def test_a_character_of_several_tokens_is_printed_whole():
    """With whichever tokenizers is installed. transformers holds that back here, so `.ci/installs` runs the newest."""
    tokenizer = generate.load_tokenizer(generate.DEFAULT_MODEL)
    assert "".join(generate.pieces(tokenizer, tokenizer.encode("hé 你好").ids)) == "hé 你好"
