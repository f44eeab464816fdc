"""Two processes take turns to write one device buffer."""

import multiprocessing
from multiprocessing.connection import Connection

import stowage


def worker(socket: Connection) -> None:
    buffer, link = stowage.receive(socket)
    buffer.copy_from(buffer.tobytes().upper())
    link.signal()


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")  # A forked child cannot use CUDA.
    near, far = spawn.Pipe()
    process = spawn.Process(target=worker, args=(far,), daemon=True)
    process.start()
    far.close()

    buffer = stowage.device_pool().empty(5, shareable=True)
    buffer.copy_from(b"hello")
    stowage.send(near, buffer).wait()
    process.join()
    print(buffer.tobytes())
    assert buffer.tobytes() == b"HELLO"
