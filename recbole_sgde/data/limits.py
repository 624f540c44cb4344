"""How large a file may be."""

from pathlib import Path

import torch

from ..linalg.dense import require_memory

_MEMORY_PER_FILE_BYTE = 2  # a floor: no table loads in less, and files of bare ids take ten


def check_file_size(path: Path) -> None:
    needed = _MEMORY_PER_FILE_BYTE * path.stat().st_size
    require_memory(needed, torch.device("cpu"), f"reading {path}", "use fewer rows or columns")
