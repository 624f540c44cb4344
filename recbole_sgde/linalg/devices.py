"""Which device a job runs on."""

import torch


def chosen_device(use_gpu: bool = True, gpu_id: object = 0) -> torch.device:
    """Return the GPU if one is wanted and present, or else the CPU.

    Args:
        use_gpu: False stays on the CPU.
        gpu_id: Counts among the devices that the process can see. Of several, the first is used.
    """
    first = str(gpu_id).split(",")[0].strip("([ ])")
    if not (use_gpu and first.isdigit() and torch.cuda.is_available()):
        return torch.device("cpu")
    if int(first) >= torch.cuda.device_count():
        raise ValueError(f"gpu_id={first}, but {torch.cuda.device_count()} GPUs are visible")
    return torch.device("cuda", int(first))
