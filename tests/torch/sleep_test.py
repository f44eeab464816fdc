"""Models in sleep groups."""

import threading

import pytest

MIB = 1 << 20


@pytest.fixture
def stowage(torch):
    import stowage.torch

    return stowage


def captured(torch, body):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = body()
    return graph, output


def new_model(torch, width=2048):
    layers = (torch.nn.Linear(width, width), torch.nn.Tanh(), torch.nn.Linear(width, width))
    return torch.nn.Sequential(*layers).requires_grad_(False)


@pytest.mark.parametrize("place", ["pinned", "disk", "discard"])
def test_a_model_and_its_graph_sleep_and_give_the_same_result(torch, stowage, place, tmp_path):
    group, batch = stowage.SleepGroup("model"), torch.randn(4096, 2048)
    with stowage.torch.allocate_in(group):
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        model = new_model(torch)
        model(batch)
        graph, output = captured(torch, lambda: model(batch))
    graph.replay()
    expected = output.cpu()
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    assert torch.cuda.memory_reserved() > before + 64 * MIB

    if place == "discard":
        group.discard()
    else:
        group.sleep(stowage.disk_pool(tmp_path) if place == "disk" else None)
    assert torch.cuda.memory_reserved() <= before
    assert sum(segment["total_size"] for segment in torch.cuda.memory_snapshot()) >= before
    scribbles = torch.full((256 * MIB,), 255, dtype=torch.uint8)
    group.wake()
    if place == "discard":
        model.load_state_dict(weights)
    output.zero_()
    graph.replay()
    assert output.cpu().equal(expected)
    assert scribbles.min().item() == 255


def test_the_memory_goes_back_to_the_driver_on_an_idle_card(torch, stowage):
    group = stowage.SleepGroup("cache")
    with stowage.torch.allocate_in(group):
        tensors = [torch.empty(size * MIB, dtype=torch.uint8) for size in range(1, 64)]
    free = torch.cuda.mem_get_info()[0]
    group.discard()
    assert torch.cuda.mem_get_info()[0] - free >= 0.99 * sum(t.nbytes for t in tensors)


def test_another_model_runs_and_is_captured_meanwhile(torch, stowage):
    group, batch = stowage.SleepGroup("first"), torch.randn(64, 2048)
    with torch.cuda.stream(torch.cuda.Stream()):
        with stowage.torch.allocate_in(group):
            first = new_model(torch)
            first(batch)
            graph, _ = captured(torch, lambda: first(torch.rand_like(batch)))
        group.sleep()
        second = new_model(torch)
        expected = second(batch)
        other, output = captured(torch, lambda: second(batch + 0 * torch.rand_like(batch)))
        other.replay()
        torch.testing.assert_close(output, expected)
        group.wake()
        graph.replay()


def test_the_innermost_block_of_this_thread_decides(torch, stowage):
    outer, inner, made = stowage.SleepGroup("outer"), stowage.SleepGroup("inner"), {}
    with stowage.torch.allocate_in(outer):
        with stowage.torch.allocate_in(inner):
            made["inner"] = torch.ones(MIB)
        made["outer"] = torch.ones(MIB)
        thread = threading.Thread(target=lambda: made.update(other=torch.ones(MIB, device="cuda")))
        thread.start()
        thread.join()
    outer.sleep()
    assert made["inner"].sum() == made["other"].sum() == MIB
    with pytest.raises(RuntimeError, match="outer"), stowage.torch.allocate_in(outer):
        torch.empty(1)
    del made["outer"]
    assert torch.ones(1).item() == 1
