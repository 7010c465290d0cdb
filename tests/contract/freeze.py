"""Adds a release to the contract. With that release checked out at RELEASE:

    python tests/contract/freeze.py RELEASE

The release writes tests/formats/VERSION, unless that exists. Then what it offers is added to the
snapshots in released/. Nothing is ever removed from them. Add its new codes of warnings and
findings to released/warning_codes.txt yourself.
"""

import os
import sys
import tempfile
from pathlib import Path


def freeze(release):
    # Before any import, so that this process and every command that it starts are the release's.
    os.environ["PYTHONPATH"] = str(release)
    sys.path[:0] = [str(release), str(Path(__file__).resolve().parent.parent)]
    import observe
    import snapshot
    import write_formats

    import benchclient

    if Path(benchclient.__file__).parent.parent != release:
        sys.exit(f"{release} is no checkout of benchclient.")
    if not (stored := observe.FORMATS / benchclient.__version__).exists():
        write_formats.write_all(stored)
    for name, observer in observe.OBSERVERS.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {snapshot.extend(name, observer(Path(folder)))} new facts")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    freeze(Path(sys.argv[1]).resolve())
