"""A PyTorch model and its CUDA graph give their memory back, and then go on as before."""

import stowage.torch
import torch

stowage.torch.install()
group = stowage.SleepGroup("model")
batch = torch.randn(64, 4096, device="cuda")
graph = torch.cuda.CUDAGraph()

with stowage.torch.allocate_in(group), torch.no_grad():
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(8)))
    expected = model(batch).cpu()
    with torch.cuda.graph(graph):
        output = model(batch)

awake = torch.cuda.memory_reserved()
group.sleep()
print(f"held: {awake >> 20} MiB awake, {torch.cuda.memory_reserved() >> 20} MiB asleep")
group.wake()
graph.replay()
torch.testing.assert_close(output.cpu(), expected)
