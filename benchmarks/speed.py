"""Time every stage beside its fastest peer, in one run. Fills docs/performance.md.

Our side runs on the GPU when there is one. Each case gets a process of its own.
"""

from contextlib import closing

import torch

from recbole_sgde.experiments.isolation import Worker

from . import speed_core, speed_growth, speed_reading, speed_recbole, speed_serving
from .common import flags, publish, table

PARTS = {
    **speed_core.PARTS,
    **speed_recbole.PARTS,
    **speed_reading.PARTS,
    **speed_serving.PARTS,
    **speed_growth.PARTS,
}


def main() -> None:
    options = flags(__doc__, PARTS)
    for name in options.only:
        header, job, cases = PARTS[name]
        rows = []
        for case in cases:
            with closing(Worker()) as worker:
                rows += worker.run(job, options, *case)
        if rows:
            label = f"gpu {name}" if torch.cuda.is_available() else name
            publish(options.docs / "performance.md", label, table(header, rows))


if __name__ == "__main__":
    main()
