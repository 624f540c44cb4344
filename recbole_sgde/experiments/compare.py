"""Several models on the same splits, each in a process that may fail without harm."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from recbole.data import create_dataset
from tqdm import tqdm

from ..data.files import FilePath, resolved, write_text
from ..linalg.graph import item_spectrum
from ..models.base import interactions_of
from ..plugin import registry
from ..plugin.config import Files, RunConfig, given_settings, split_sections
from ..plugin.dataset import origins
from ..plugin.metrics import rounded
from ..scorers.popularity import popular_where, popularity
from .comparison import Comparison
from .identity import identity
from .isolation import JobFailed, Worker
from .report import write_reports
from .run import (
    ROW_KEYS,
    fair_config,
    require_same_rows,
    run_experiment,
    settings_of,
    versions,
)

_ALPHAS = (0, 1, 3, 10, 30)
_SPECTRUM_SIZE = 64


def compare(
    models: Sequence[str | type],
    dataset: str,
    seeds: int | Iterable[int] = 3,
    *,
    output: FilePath | None = None,
    config_files: Files = (),
    config_dict: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    memory_limit: float | None = None,
    progress: bool = False,
) -> Comparison:
    """Run every model with every seed, on the same rows.

    Args:
        models: Names or classes of general recommenders, ours or RecBole's.
        dataset: A folder under `data_path`, or a named dataset.
        seeds: The seeds, or how many, counting up from the `seed` setting.
        output: A folder for the reports, from which a later comparison resumes.
        config_files, config_dict: Settings. A section under a model's name is for it alone. A
            `split_seed`, even in a section, fixes the rows, and seeds then vary only the models.
        time_limit, memory_limit: For each run, in seconds and gigabytes.
        progress: Whether to show a progress bar.

    Returns:
        The runs, with their `table` of means, deviations and p-values.
    """
    classes = [registry.find_model(m) if isinstance(m, str) else m for m in dict.fromkeys(models)]
    for cls in classes:
        registry.adopt(cls, always=True)
    common, sections = split_sections(config_files, config_dict)
    given = {cls: given_settings(cls, config_files, config_dict) for cls in classes}
    own = [(cls.__name__, settings) for cls, settings in given.items()]
    split = _shared_split([("the comparison", common), *sections.items(), *own])
    shared = RunConfig("SGDE", dataset, settings=_about_rows(common) | split)
    for name, section in sections.items():
        # Tuned settings repeat what chose their rows, and may do so if it is the same here.
        changes = {
            key: value
            for key, value in section.items()
            if key in ROW_KEYS - {"split_seed"} and value != common.get(key, shared[key])
        }
        require_same_rows(changes, f"the section for {name}")
    seeds = list(range(shared["seed"], shared["seed"] + seeds) if isinstance(seeds, int) else seeds)
    if not (classes and seeds):
        raise ValueError("a comparison needs at least one model and one seed")
    # All configurations first, so that a typo stops the comparison before it has cost anything.
    jobs = [
        (cls, given[cls] | split | {"seed": seed})
        for seed in dict.fromkeys(seeds)
        for cls in classes
    ]
    identities = [identity(fair_config(cls, dataset, settings)) for cls, settings in jobs]
    train = create_dataset(shared).build()[0]

    runs = []
    with closing(Worker(time_limit, memory_limit)) as worker:
        bar = tqdm(list(zip(jobs, identities, strict=True)), "Comparing", disable=not progress)
        for (cls, settings), described in bar:
            bar.set_postfix_str(f"{cls.__name__}, seed {settings['seed']}")
            described["data"] = (
                origins[shared]["data"],
                train.test_rows and train.test_rows.fingerprint,
            )
            key = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:24]
            record = None if output is None else resolved(output) / "runs" / f"{key}.json"
            if record and record.exists():
                runs.append(json.loads(record.read_text(encoding="utf-8")))
                continue
            run = {"model": cls.__name__, "seed": settings["seed"], "status": "ok"}
            try:
                run |= worker.run(_measure, cls, dataset, settings)
            except JobFailed as failure:  # not recorded, so the next comparison tries again
                run |= {"status": failure.status, "reason": str(failure)}
            else:
                if record:
                    write_text(record, json.dumps(run))
            runs.append(run)

    graph = train.rows.to_csr(shared["device"])
    size = min(_SPECTRUM_SIZE, *graph.shape)
    comparison = Comparison(
        dataset=dataset,
        protocol={
            key: settings_of(shared)[key] for key in ("protocol", "eval_args", "valid_metric")
        },
        seeds=seeds,
        split_seed=shared["split_seed"],
        baselines=[cls.__name__ for cls in classes if cls.__module__.startswith("recbole.")],
        runs=runs,
        spectrum={
            alpha: item_spectrum(graph, alpha, size, 0, 1e-2)[0].tolist() for alpha in _ALPHAS
        },
        versions=versions(),
    )
    if output is not None:
        write_reports(comparison, Path(output))
    return comparison


def _shared_split(layers: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, int]:
    """The `split_seed` on which some named settings agree, if any of them has one."""
    holders: dict[int, str] = {}
    for name, settings in layers:
        if settings.get("split_seed") is not None:
            holders.setdefault(settings["split_seed"], name)
    if len(holders) > 1:
        listed = " and ".join(f"{seed} for {name}" for seed, name in holders.items())
        raise ValueError(
            f"split_seed is {listed}: all runs share their rows, so tune every model on one split"
        )
    return {"split_seed": min(holders)} if holders else {}


def _about_rows(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in settings.items() if key in ROW_KEYS | {"use_gpu", "gpu_id"}
    }


def _measure(model_class: type, dataset: str, settings: dict[str, Any]) -> dict[str, Any]:
    """What one run adds to a comparison. This runs in the worker."""
    registry.adopt(model_class, always=True)
    config = fair_config(model_class, dataset, settings)
    if str(config["train_stage"]).endswith("pretrain"):
        raise ValueError("it lacks pretrained weights: set train_stage=finetune and pre_model_path")
    with warnings.catch_warnings(action="ignore"):
        result, trainer = run_experiment(config)
    if result["test_result"] is None:
        raise ValueError("the split has no test rows")
    if (evaluation := trainer.evaluation) is not None:
        known, users = interactions_of(trainer.part), evaluation.users.cpu()
        # What a model does for users without a history says nothing of what it has learned.
        ranked = (evaluation.items.float(), evaluation.items)
        counts = popularity(known).to(config["device"])
        activity = known.users.bincount(minlength=known.shape[0])[users]
        is_new = (activity == 0).to(config["device"])
        _, items = popular_where(is_new, ranked, counts, evaluation.seen, None)
        result["test_result"] = rounded(config, evaluation.score(items))
        result["coverage"] = np.count_nonzero(evaluation.items.unique().cpu()) / (
            known.shape[1] - 1
        )
        scores = evaluation.per_user(trainer.valid_metric)
        if scores is not None:
            result["per_user"] = {
                "user": users.tolist(),
                "score": scores.tolist(),
                "activity": activity.tolist(),
            }
    return json.loads(json.dumps(result))
