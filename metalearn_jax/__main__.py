"""The `metalearn` command, which is also `python -m metalearn_jax`."""

import os
import sys
from pathlib import Path


def _use_huge_pages() -> None:
    """Starts this program again with huge pages on, unless `GLIBC_TUNABLES` is set.

    XLA faults a step's working memory in anew on every call, which costs a large network a quarter
    of its time. glibc reads the setting only when a process starts.
    """
    # A notebook or a script that hosts the command must not start again.
    launched = [Path(argument).name for argument in sys.orig_argv[1:3]]
    is_alone = launched[:1] == ["metalearn"] or launched == ["-m", "metalearn_jax"]
    if is_alone and sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def main() -> None:
    _use_huge_pages()
    from metalearn_jax.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
