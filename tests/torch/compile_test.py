"""torch.compile with CUDA graphs, which warms up into a pool and checkpoints it."""

import pytest


@pytest.fixture
def trees(torch):
    """The manager of the graphs, with its checks of the allocator's state turned on."""
    from torch._inductor import config, cudagraph_trees

    with config.patch({"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}):
        yield lambda: cudagraph_trees.get_container(0).tree_manager
    torch.compiler.reset()


def test_training_matches_eager(torch, trees):
    def train(wrap):
        torch.manual_seed(0)
        weight, batches = torch.randn(128, 128, requires_grad=True), torch.randn(6, 32, 128)
        loss = wrap(lambda batch: (batch @ weight).tanh().sum())
        for batch in batches:
            loss(batch.clone()).backward()
            with torch.no_grad():
                weight -= 1e-4 * weight.grad
            weight.grad = None
        return weight

    found = train(torch.compile(mode="reduce-overhead"))
    assert next(trees().get_roots()).children
    torch.testing.assert_close(found, train(lambda function: function), atol=1e-4, rtol=1e-4)


def test_a_new_branch_is_recorded_from_a_checkpoint(torch, trees):
    compiled = torch.compile(mode="reduce-overhead")
    trunk = compiled(lambda x: (x + 1, x + 2, x + 3))
    branches = [compiled(lambda x: x * 10), compiled(lambda x: x * 100)]
    with torch.no_grad():
        for step, branch in enumerate([0] * 4 + [1] * 4 + [0, 1]):
            torch.compiler.cudagraph_mark_step_begin()
            first, dropped, kept = trunk(torch.full((1 << 20,), float(step)))
            del dropped
            result = branches[branch](first)
            assert result.eq((step + 1) * (10, 100)[branch]).all()
            assert first.eq(step + 1).all()
            assert kept.eq(step + 3).all()
            del first, kept, result
    assert trees().debug_checkpointing_counter > 0
