"""The jobs of compare_pytorch.py: real model code on random weights and inputs.

A job is a generator that builds its model, then yields a result after each
round of steps, for ever. Shapes are drawn anew for every step.
"""

import itertools
import random
from collections.abc import Callable, Iterator

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn.models import GAT
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

VOCABULARY = 32000
GPU = torch.device("cuda", 0)


def _llama() -> nn.Module:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=12,
        num_attention_heads=16,
        max_position_embeddings=4096,
    )
    with GPU:
        return LlamaForCausalLM._from_config(config, dtype=torch.bfloat16)


def _tokens(rows: int, shortest: int, longest: int) -> Tensor:
    return torch.randint(VOCABULARY, (rows, random.randrange(shortest, longest + 1, 8)), device=GPU)


def _checksum(tensor: Tensor) -> Tensor:
    """Changes with any bit of the tensor, short of changes that cancel."""
    return tensor.detach().contiguous().view(torch.int32).sum(dtype=torch.int32)


def _train(model: nn.Module, steps: int, loss_of_batch: Callable[[], Tensor]) -> Iterator[Tensor]:
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-4)
    while True:
        for _ in range(steps):
            loss_of_batch().backward()
            optimizer.step()
            optimizer.zero_grad()
        yield torch.stack([_checksum(weight) for weight in weights])


def _language_loss(model: nn.Module, tokens: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, torch.bfloat16):
        return model(tokens, labels=tokens, use_cache=False).loss


def gpt2_train_varlen() -> Iterator[Tensor]:
    with GPU:
        model = GPT2LMHeadModel(GPT2Config())
    return _train(model, 4, lambda: _language_loss(model, _tokens(8, 64, 1024)))


def llama_lora_checkpointed() -> Iterator[Tensor]:
    base = _llama()
    base.gradient_checkpointing_enable({"use_reentrant": False})
    model = get_peft_model(base, LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    return _train(model, 2, lambda: _language_loss(model, _tokens(4, 256, 2048)))


def llama_generate() -> Iterator[Tensor]:
    model = _llama().eval()
    while True:
        prompts = _tokens(32, 256, 1024)
        output = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            min_new_tokens=16,
            max_new_tokens=16,
            do_sample=False,
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        checksums = torch.stack([_checksum(logits) for logits in output.logits])
        del output
        yield checksums


def gat_sampled() -> Iterator[Tensor]:
    model = GAT(128, 256, num_layers=3, out_channels=40, heads=4).to(GPU)

    def loss() -> Tensor:
        nodes = random.randrange(20_000, 120_000)
        with GPU:
            features, labels = torch.randn(nodes, 128), torch.randint(40, (nodes,))
            edges = torch.randint(nodes, (2, 10 * nodes))
        return functional.cross_entropy(model(features, edges), labels)

    return _train(model, 2, loss)


@torch.no_grad()
def serve_four_streams() -> Iterator[Tensor]:
    """Prefill. Nothing waits within a round, so the four streams' requests overlap."""
    model = _llama().eval()
    streams = [torch.cuda.Stream() for _ in range(4)]
    torch.cuda.synchronize()
    while True:
        answers = []
        for stream in streams * 3:
            with torch.cuda.stream(stream):
                answers.append(_checksum(model(_tokens(random.randint(1, 4), 256, 2048)).logits))
        torch.cuda.synchronize()
        yield torch.stack(answers)


def _empty(stream: torch.cuda.Stream) -> Iterator[Tensor]:
    # Deterministic mode would fill each tensor.
    torch.use_deterministic_algorithms(False)
    torch.cuda.set_stream(stream)
    sizes = [int(2 ** random.uniform(6, 22)) for _ in range(20_000)]
    live: list[Tensor | None] = [None] * 64
    while True:
        for slot, size in zip(itertools.cycle(range(len(live))), sizes):
            live[slot] = torch.empty(size, device=GPU)
        yield torch.zeros(1)


def empty_on_default_stream() -> Iterator[Tensor]:
    return _empty(torch.cuda.default_stream())


def empty_on_side_stream() -> Iterator[Tensor]:
    return _empty(torch.cuda.Stream())
