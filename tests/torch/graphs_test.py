"""CUDA graphs and private pools."""

import gc

import pytest

COUNT = 16 << 20
BYTES = 4 * COUNT


def segments_of(torch, pool):
    return [s for s in torch.cuda.memory_snapshot() if s["segment_pool_id"] == tuple(pool)]


def capture(torch, body, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        output = body()
    return graph, output


def test_a_graph_keeps_its_memory_until_it_is_gone(torch):
    source = torch.ones(COUNT)
    held = torch.cuda.memory_reserved()
    graph, output = capture(torch, lambda: (source + 1) * 2 + 1)
    torch.cuda.empty_cache()
    bystanders = [torch.full_like(source, 9) for _ in range(4)]
    for value in range(3):
        source.fill_(value)
        graph.replay()
        assert output.eq(2 * value + 3).all()
    assert all(tensor.eq(9).all() for tensor in bystanders)
    total = sum(segment["total_size"] for segment in torch.cuda.memory_snapshot())
    assert total == torch.cuda.memory_reserved()

    del graph, bystanders
    torch.cuda.empty_cache()
    assert output.eq(7).all()
    del output
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < held + BYTES / 2


def test_graphs_share_a_pool(torch):
    source, pool = torch.ones(COUNT), torch.cuda.graph_pool_handle()
    graphs = [capture(torch, lambda n=n: (source + n).max(), pool) for n in range(6)]
    assert BYTES <= sum(s["total_size"] for s in segments_of(torch, pool)) < 3 * BYTES
    for graph, _ in graphs:
        graph.replay()
    assert [output.item() for _, output in graphs] == [1, 2, 3, 4, 5, 6]


def test_a_capture_forks_to_a_recorded_stream(torch):
    source, side = torch.ones(COUNT), torch.cuda.Stream()

    def body():
        first = source + 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            late = first * 2
        first.record_stream(side)
        del first
        early = source + 10
        torch.cuda.current_stream().wait_stream(side)
        return late + early

    graph, output = capture(torch, body)
    graph.replay()
    assert output.eq(15).all()


def test_a_graphed_module_trains_as_an_eager_one(torch):
    def gradient(wrap):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh())
        batches = torch.randn(4, 32, 256)
        step = wrap(model, (batches[0].clone(),))
        for batch in batches:
            model.zero_grad()
            step(batch).sum().backward()
        return model[0].weight.grad.clone()

    expected = gradient(lambda model, _: model)
    torch.testing.assert_close(gradient(torch.cuda.make_graphed_callables), expected)


def test_running_out_of_memory_in_a_capture_is_survived(torch):
    source = torch.ones(8)
    room = torch.cuda.memory_reserved() + 2 * BYTES
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])

    def body():
        kept = torch.ones(COUNT)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(3 * COUNT // 2)
        return kept[:8] + source

    graph, output = capture(torch, body)
    graph.replay()
    assert output.eq(2).all()


def test_mem_pool(torch):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = torch.ones(COUNT)
        assert pool.use_count() == 2
    outside = torch.ones(COUNT)
    blocks = [block for segment in pool.snapshot() for block in segment["blocks"]]
    assert [b["address"] for b in blocks if b["requested_size"]] == [inside.data_ptr()]
    identity = pool.id
    del inside, outside, pool
    gc.collect()
    assert segments_of(torch, identity) == []
