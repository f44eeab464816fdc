"""transfers.py PROGRAM [FLAG...]: runs transfer_benchmark with PyTorch's pinned cache beside it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import compare_peers


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        peer = []
        try:
            peer.append(str(compare_peers.build_torch_pinned(Path(folder))))
        except compare_peers.UnavailableError as error:
            print(f"PyTorch is left out: {error}", file=sys.stderr)
        except subprocess.CalledProcessError as error:
            print(f"PyTorch's peer does not build:\n{error.stderr}", file=sys.stderr)
        return subprocess.run([*sys.argv[1:], *peer], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
