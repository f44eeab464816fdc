"""A KV cache that takes memory only as its sequence lengthens, and never moves."""

import stowage

pool = stowage.device_pool()
cache = pool.growable((1 << 20, 2, 8, 128), "float16")  # Up to 4 GiB; so far, only addresses.
cache.resize(16)
prompt = cache.rows()  # torch.from_dlpack and cupy.from_dlpack take this, or the cache itself.
prompt.fill(1)

for tokens in (1024, 16384, 16):
    cache.resize(tokens)
    print(f"{tokens:6} tokens: {pool.statistics().live_bytes >> 10:6} KiB")
    assert cache.rows().address == prompt.address
assert set(prompt.tobytes()) == {1}
