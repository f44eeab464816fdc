"""Attention over ever longer documents, under a cap of 4.5 GiB. Its tensors need 4.2 GiB.

    python examples/pytorch_long_documents.py                   # torch.OutOfMemoryError
    python -m stowage run examples/pytorch_long_documents.py    # completes

PyTorch cuts the first small result out of a cached score matrix. The rest of that matrix can then
neither go back to the driver nor hold a larger one. Stowage joins it with other free pages.
"""

import torch

GIB = 1 << 30


def attend(tokens: torch.Tensor) -> torch.Tensor:
    return (tokens @ tokens.T).softmax(-1) @ tokens


def main() -> None:
    torch.cuda.set_per_process_memory_fraction(4.5 * GIB / torch.cuda.mem_get_info()[1])
    results = []
    for length in range(28672, 32769, 1024):
        results.append(attend(torch.randn(length, 512, device="cuda", dtype=torch.bfloat16)))
        print(
            f"{length} tokens: peak {torch.cuda.max_memory_allocated() / GIB:.2f} GiB live, "
            f"{torch.cuda.max_memory_reserved() / GIB:.2f} GiB held"
        )
    print(f"completed on the {torch.cuda.get_allocator_backend()} allocator")


if __name__ == "__main__":
    main()
