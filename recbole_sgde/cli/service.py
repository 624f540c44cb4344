"""The commands for a model in use: update, serve and vectors. They load no RecBole."""

import gc
import os
from argparse import Namespace

from ..data.writing import check_format, write_frames
from ..serving.recommender import Recommender
from .arguments import Settings, read_options
from .guards import protect, require_one_process

_VECTORS_AT_ONCE = 1 << 16


def update(options: Namespace, settings: Settings) -> None:
    """Add later rows and items to a saved model."""
    require_one_process("update")
    if not (options.table or options.items):
        raise ValueError("give a table of new rows, or --items")
    protect(options.output, *options.table, options.items)
    old = Recommender.load(options.model_file, use_gpu=options.use_gpu)
    catalogue = {
        key: value for key in ("items", "items_options") if (value := getattr(options, key))
    }
    new = old.update(options.table or None, **read_options(options) | catalogue)
    new.save(options.output)
    print("The model knew all of that already." if new.checksum else new.growth or "No new rows.")
    print(f"Saved the model as {options.output}")


def serve(options: Namespace, settings: Settings) -> None:
    """Answer web requests from a saved model, until stopped."""
    require_one_process("serve")
    try:
        import uvicorn

        from ..http.app import create_app
        from ..http.guard import is_loopback
    except ImportError as error:
        raise ImportError(
            f'serve needs the extra "serve": pip install ".[serve]" ({error})'
        ) from None
    import torch

    token = (options.token or os.environ.get("RECBOLE_SGDE_TOKEN", "")).strip()
    if not (token or is_loopback(options.host)):
        raise ValueError(f"to listen on {options.host!r}, set a token in RECBOLE_SGDE_TOKEN")
    if not 0 <= options.port < 1 << 16:
        raise ValueError(f"there is no port {options.port}")
    torch.set_num_threads(1)  # small batches gain nothing, and a waiting thread takes a core
    gc.freeze()  # or each full collection walks all of torch's objects, for a tenth of a second
    app = create_app(options.model_file, token or None, options.use_gpu)
    uvicorn.run(app, host=options.host, port=options.port, access_log=False, proxy_headers=False)


def vectors(options: Namespace, settings: Settings) -> None:
    """Write the vector of every item or user, or of those that differ from an earlier model's."""
    require_one_process("vectors")
    check_format(options.output)
    protect(options.output, options.model_file, options.changed_since)
    frame, *earlier = (
        getattr(Recommender.load(file, use_gpu=False), f"{options.of[:-1]}_vectors")()
        for file in (options.model_file, options.changed_since)
        if file
    )
    if earlier:
        frame = frame[(frame != earlier[0].reindex(frame.index, columns=frame.columns)).any(axis=1)]
    frame = frame.add_prefix("v").reset_index()
    chunks = (
        frame[at : at + _VECTORS_AT_ONCE] for at in range(0, max(len(frame), 1), _VECTORS_AT_ONCE)
    )
    print(f"Wrote {write_frames(chunks, options.output):,} rows to {options.output}")
