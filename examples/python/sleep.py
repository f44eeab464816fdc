"""Weights make room for other work, and come back at the same address."""

import tempfile

import stowage

pool = stowage.device_pool()
group = stowage.SleepGroup("weights")
weights = pool.empty((1024, 1024), "float32", group=group)
weights.fill(7)

with tempfile.TemporaryDirectory() as folder:
    for keep_in in (stowage.pinned_pool(), stowage.disk_pool(folder)):
        awake = pool.statistics().held_bytes
        group.sleep(keep_in)  # Or group.discard(), for contents that can be made again.
        print(f"{group}: gave back {(awake - pool.statistics().held_bytes) >> 20} MiB")
        group.wake()
        assert set(weights.tobytes()) == {7}
