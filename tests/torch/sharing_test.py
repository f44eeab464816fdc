"""CUDA tensors through torch.multiprocessing. The children run the functions at the top."""

import os
import pickle
import resource
import signal
from multiprocessing.reduction import ForkingPickler

import pytest

COUNT = 1 << 20
# About 0.1 s of GPU clock cycles.
LONG_SLEEP = 200_000_000
PATIENCE = 90


def serve(inbox, outbox, first, install):
    """Answers each function that it is sent with the result of calling it."""
    import torch

    if install:
        import stowage.torch

        stowage.torch.install()
    state = {"first": first}
    for function, arguments in iter(inbox.get, None):
        outbox.put(function(torch, state, *arguments))
        del arguments


def keep(torch, state, tensor):
    state["kept"] = tensor
    return tensor.sum().item()


def forget(torch, state):
    del state["kept"]


def add_to_kept(torch, state, amount):
    return state["kept"].add_(amount).sum().item()


def describe_first(torch, state):
    model, whole, part = state["first"]
    model.share_memory()
    with torch.no_grad():
        model.weight.fill_(3)
    part.fill_(-1)
    torch.cuda.synchronize()
    same = whole.untyped_storage() is part.untyped_storage()
    backend = torch.cuda.get_allocator_backend()
    return type(model.weight).__name__, model.weight.requires_grad, part.stride(), same, backend


def make(torch, state, value):
    state["made"] = torch.full((COUNT,), value, device="cuda")
    return state["made"]


def sum_made(torch, state):
    return state["made"].sum().item()


def count_nonzero_in_page(torch, state, tensor):
    page = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, 2 << 20)
    return torch.empty(0, dtype=torch.uint8, device="cuda").set_(page).count_nonzero().item()


class Child:
    def __init__(self, torch, first=None, install=False):
        spawn = torch.multiprocessing.get_context("spawn")
        self.inbox, self.outbox = spawn.Queue(), spawn.Queue()
        arguments = self.inbox, self.outbox, first, install
        self.process = spawn.Process(target=serve, args=arguments, daemon=True)
        self.process.start()

    def ask(self, function, *arguments):
        self.inbox.put((function, arguments))

    def answer(self):
        return self.outbox.get(timeout=PATIENCE)

    def call(self, function, *arguments):
        self.ask(function, *arguments)
        return self.answer()

    def kill(self):
        os.kill(self.process.pid, signal.SIGKILL)
        self.process.join()


@pytest.fixture(scope="module")
def child(installed_torch):
    """On PyTorch's own allocator."""
    child = Child(installed_torch)
    yield child
    child.kill()


def through_pickle(value):
    return pickle.loads(ForkingPickler.dumps(value))


def test_a_queue_hands_over_in_order_and_both_sides_see_writes(torch, child):
    tensor = torch.zeros(COUNT)
    torch.cuda.synchronize()
    for total in (1, 6):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(LONG_SLEEP)
            tensor += 1
            assert child.call(keep, tensor) == total * COUNT
        assert child.call(add_to_kept, 4) == tensor.sum().item() == (total + 4) * COUNT


def test_no_write_after_put_is_lost_to_the_move(torch, child):
    for _ in range(10):
        tensor = torch.zeros(COUNT)
        child.ask(keep, tensor)
        address = tensor.data_ptr()
        for _ in range(8):
            tensor += 1
        child.answer()
        assert (tensor.data_ptr(), tensor.sum().item()) == (address, 8 * COUNT)
        assert child.call(add_to_kept, 0) == 8 * COUNT


def test_no_neighbours_bytes_are_exposed(torch, child):
    torch.full((64 * COUNT,), 255, dtype=torch.uint8)
    tensors = [torch.full((100,), 255, dtype=torch.uint8) for _ in range(64)]
    assert child.call(count_nonzero_in_page, tensors[32]) == 100


def test_a_tensor_comes_from_pytorchs_own_allocator(torch, child):
    received = child.call(make, 2.0)
    assert received.add_(1).sum().item() == child.call(sum_made) == 3 * COUNT


def test_process_arguments_keep_views_and_parameters_and_the_receiver_may_die(torch):
    model, whole = torch.nn.Linear(8, 8), torch.zeros(8, 8)
    child = Child(torch, first=(model, whole, whole[2:, ::2]))
    assert child.call(describe_first) == ("Parameter", True, (8, 2), True, "native")
    child.kill()
    assert (model.weight.sum().item(), whole.sum().item()) == (3 * 64, -24)


def test_the_sender_may_die(torch):
    child = Child(torch, install=True)
    received = child.call(make, 5.0)
    child.kill()
    assert received.add_(1).sum().item() == 6 * COUNT


def test_a_model_of_many_tensors_is_not_held_to_the_soft_limit_on_descriptors(torch):
    tensors = [torch.full((1,), index) for index in range(400)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 200, limits[1]))
    try:
        assert torch.cat(through_pickle(tensors)).tolist() == list(range(400))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_receiver_lets_go_of_the_memory_on_an_idle_card(torch, child):
    size = 1 << 30
    child.call(keep, torch.zeros(1))
    child.call(keep, torch.zeros(size // 8, dtype=torch.int64))
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    child.call(forget)
    assert torch.cuda.mem_get_info()[0] - free >= size


def test_a_reduction_made_by_the_caller_is_exported_once(torch):
    queue = torch.multiprocessing.get_context("spawn").Queue()
    through_pickle(torch.ones(1))
    descriptors = len(os.listdir("/proc/self/fd"))
    for value in range(20):
        queue.put(torch.multiprocessing.reductions.reduce_tensor(torch.full((1,), value)))
        rebuild, arguments = queue.get(timeout=PATIENCE)
        assert rebuild(*arguments).item() == value
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 2


def test_sparse_empty_conjugate_and_repeated_tensors(torch):
    dense = torch.eye(4)
    sparse, empty, again = through_pickle((dense.to_sparse(), torch.empty(0, 3), dense))
    assert sparse.to_dense().equal(dense)
    assert empty.shape == (0, 3)
    assert through_pickle(torch.tensor(1 + 2j).conj()).item() == 1 - 2j
    assert through_pickle(dense).data_ptr() == again.data_ptr()
    dense.untyped_storage().resize_(0)
    dense.untyped_storage().resize_(64)
    assert through_pickle(dense.fill_(2)).sum().item() == 32


def test_both_sides_memory_and_descriptors_come_back(torch):
    import stowage

    def usage():
        through_pickle(torch.ones(16 * COUNT))
        torch.cuda.empty_cache()
        return stowage.device_pool().statistics().held_bytes, len(os.listdir("/proc/self/fd"))

    held, descriptors = usage()
    for _ in range(20):
        later = usage()
    # The thread that passes descriptors on may not have closed its last two.
    assert later[0] == held
    assert later[1] <= descriptors + 2


def test_a_declared_tensor_stays_where_it_is(torch):
    import stowage.torch

    with stowage.torch.allocate_shareable():
        declared = torch.zeros(COUNT)
    early = torch.zeros(COUNT).share_memory_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        declared += 1
        early += 2
    received = through_pickle((declared, early))
    graph.replay()
    assert [tensor.sum().item() for tensor in received] == [COUNT, 2 * COUNT]


@pytest.mark.parametrize("size", [1, 513, (2 << 20) - 1, 2 << 20])
def test_a_storage_arrives_with_its_own_size_and_bytes(torch, size):
    import stowage.torch

    values = torch.arange(size, device="cpu").to(torch.uint8)
    with stowage.torch.allocate_shareable():
        declared = values.cuda()
    for received in through_pickle((declared, values.cuda())):
        assert received.untyped_storage().nbytes() == size
        assert received.cpu().equal(values)


def test_a_move_that_has_no_room_is_out_of_memory_and_loses_nothing(torch):
    values = torch.arange(8 * COUNT, device="cpu")
    tensor = values.cuda()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + tensor.nbytes // 4
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    with pytest.raises(torch.OutOfMemoryError):
        tensor.share_memory_()
    assert tensor.cpu().equal(values)


def test_what_cannot_move_is_refused_in_put(torch):
    import stowage.torch

    queue = torch.multiprocessing.get_context("spawn").Queue()
    with stowage.torch.allocate_in(stowage.SleepGroup("weights")):
        sleeper = torch.ones(8)
    source, graph = torch.ones(8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = source + 1
    for tensor, cause in (
        (sleeper, "sleep group"),
        (source, "CUDA graph"),
        (output, "CUDA graph"),
        (through_pickle(source.clone()), "came from one"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            queue.put({"nested": [tensor]})
    del graph
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):  # No graph, though it has a pool.
        source.share_memory_()
    assert through_pickle(source).sum().item() == 8


def test_a_forked_child_names_its_storages_apart_from_its_parent(stock_torch):
    from stowage.torch._sharing import Shareable, _Outgoing

    ours = _Outgoing(None, Shareable(1))._key
    if not (child := os.fork()):
        os._exit(int(_Outgoing(None, Shareable(1))._key == ours))
    assert os.waitpid(child, 0)[1] == 0
