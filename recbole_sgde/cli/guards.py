"""What a command refuses before it starts to work."""

from ..data.files import FilePath, resolved
from ..distributed.launch import process_count


def require_one_process(command: str) -> None:
    """Refuse to run `command` under torchrun."""
    if process_count() > 1:
        raise ValueError(f"{command} runs in one process: start it without torchrun")


def protect(output: FilePath, *inputs: FilePath | None, is_dataset: bool = False) -> None:
    """Refuse an output that is a folder, one of the inputs, or by accident a dataset's file."""
    target = resolved(output)
    sources = [resolved(path) for path in inputs if path]
    is_input = any(
        p == target or (p.exists() and target.exists() and p.samefile(target)) for p in sources
    )
    if is_input or (target.suffix == ".inter" and not is_dataset):
        raise ValueError(f"writing {output} would overwrite the input or a dataset")
    if target.is_dir():
        raise IsADirectoryError(f"{output} is a folder, where a file should go")
