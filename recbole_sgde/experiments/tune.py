"""Search a model's settings on validation rows."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from recbole.data import create_dataset
from recbole.utils import init_seed
from tqdm import tqdm

from ..data.files import FilePath, write_text
from ..linalg.dense import ran_out_of_memory
from ..models import SGDE
from ..plugin import properties
from ..plugin.config import Files, RunConfig, given_settings, read_settings
from ..plugin.dataset import InteractionDataset
from .run import fair_config, identity, new_trainer, require_same_rows

Space = Mapping[str, Any]
"""For each setting, a list of choices, or `low` and `high` with an optional `log` or `step`."""


@dataclass(frozen=True)
class Tuning:
    best_settings: dict[str, Any]
    best_score: float
    metric: str
    trials: pd.DataFrame
    """A row for each trial: its settings, its score, and why it failed if it did."""


def tune(
    model: str | type,
    dataset: str,
    trials: int = 40,
    *,
    output: FilePath | None = None,
    space: Space | FilePath | None = None,
    config_files: Files = (),
    config_dict: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Tuning:
    """Run trials until there are `trials`. With `output`, write the winner as YAML, and resume
    from the journal beside it. Settings that the caller gives stay fixed."""
    import optuna
    from optuna.storages.journal import JournalFileBackend

    if trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    given = given_settings(model, config_files, config_dict)
    config = fair_config(model, dataset, given)
    distributions = _distributions(config, space, given)
    train, valid = _without_test(config)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = None
    if output is not None:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        journal = JournalFileBackend(f"{output}.trials")
        storage = optuna.storages.JournalStorage(journal)
    # The settings under search do not name the study, so shipping the winner does not restart it.
    fixed = {key: value for key, value in identity(config).items() if key not in distributions}
    study = optuna.create_study(
        storage=storage,
        study_name=_study_name(fixed | {"data_digest": None}, distributions, train, valid),
        direction="maximize" if config["valid_metric_bigger"] else "minimize",
        load_if_exists=True,
        pruner=optuna.pruners.PercentilePruner(25, n_startup_trials=8, n_warmup_steps=2),
    )
    if not study.trials:
        study.enqueue_trial(_starting_point(config, distributions))
    done = sum(trial.state.is_finished() for trial in study.trials)
    with tqdm(range(done, trials), "Tuning", trials, initial=done, disable=not progress) as bar:
        for number in bar:
            study.sampler = optuna.samplers.TPESampler(
                seed=config["seed"] + number,
                n_startup_trials=min(10, max(3, trials // 3)),
                multivariate=True,
            )
            trial = study.ask(distributions)
            try:
                trial_config = fair_config(model, dataset, given | trial.params)
                study.tell(trial, _validation_score(trial, trial_config, train, valid))
                bar.set_postfix(best=study.best_value)
            except optuna.TrialPruned:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            except Exception as error:
                if not (
                    isinstance(error, ValueError | ArithmeticError) or ran_out_of_memory(error)
                ):
                    raise
                trial.set_user_attr("error", str(error))
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)

    finished = [trial for trial in study.trials if trial.state.is_finished()]
    table = pd.DataFrame({**t.params, "score": t.value, **t.user_attrs} for t in finished)
    if table["score"].isna().all():
        raise ValueError(f"every trial failed; the last because {table['error'].iloc[-1]}")
    result = Tuning(study.best_params, study.best_value, config["valid_metric"], table)
    if output is not None:
        _write_winner(output, config, given, result)
    return result


def _distributions(
    config: RunConfig, space: Space | FilePath | None, given: Space
) -> dict[str, Any]:
    from optuna import distributions as kinds

    if space is None:
        spaces = properties.read("search")
        known = [
            spaces[cls.__name__] for cls in config.model_class.__mro__ if cls.__name__ in spaces
        ]
        space = {key: spec for key, spec in (known[0] if known else {}).items() if key not in given}
    elif not isinstance(space, Mapping):
        space = read_settings(space)
    if not space:
        raise ValueError(f"{config['model']} has nothing to tune by default: give a search space")
    if clash := sorted(space.keys() & given.keys()):
        raise ValueError(f"{clash[0]} is both fixed and in the search space")
    require_same_rows(space, "a search space")
    distributions: dict[str, Any] = {}
    for key, spec in space.items():
        if isinstance(spec, list) and spec:
            distributions[key] = kinds.CategoricalDistribution(spec)
        elif isinstance(spec, Mapping) and {"low", "high"} <= spec.keys() <= {
            "low",
            "high",
            "log",
            "step",
        }:
            if not all(isinstance(value, int | float) for value in spec.values()):
                raise ValueError(f"the range for {key} should be of numbers: {spec}")
            whole = isinstance(spec["low"], int) and isinstance(spec["high"], int)
            distributions[key] = (kinds.IntDistribution if whole else kinds.FloatDistribution)(
                **spec
            )
        else:
            raise ValueError(f"the space for {key} should be a list, or have low and high: {spec}")
    return distributions


def _starting_point(config: RunConfig, distributions: dict[str, Any]) -> dict[str, Any]:
    """The first trial takes the present settings, where the space has them."""
    point = {}
    for key, kind in distributions.items():
        value = config[key]
        if hasattr(kind, "choices"):
            inside = value in kind.choices
        else:
            inside = isinstance(value, int | float) and kind.low <= value <= kind.high
        if inside:
            point[key] = value
    return point


def _without_test(config: RunConfig) -> tuple[InteractionDataset, InteractionDataset]:
    """Training and validation rows, renumbered so that not even the test rows' ids remain."""
    train, valid, _ = create_dataset(config).build()
    if not len(valid):
        raise ValueError("there are no validation rows to tune on")
    both = train.followed_by(valid)
    (users, kept_users), (items, kept_items) = (
        pd.factorize(c.numpy()) for c in (both.users, both.items)
    )
    rows = InteractionDataset.from_codes(
        config,
        torch.from_numpy(users + 1),
        torch.from_numpy(items + 1),
        both.id2token(both.uid_field, kept_users),
        both.id2token(both.iid_field, kept_items),
        both.ratings,
    )
    rows.spectra = {}
    is_training = torch.arange(len(rows)) < len(train)
    train, valid = rows.take(is_training), rows.take(~is_training)
    valid.earlier = [train]
    return train, valid


def _validation_score(
    trial: Any, config: RunConfig, train: InteractionDataset, valid: InteractionDataset
) -> float:
    import optuna

    def stop_if_behind(epoch: int, score: float) -> None:
        trial.report(score, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned

    init_seed(config["seed"], config["reproducibility"])
    trainer = new_trainer(config, train)
    # SGDE's few epochs soon show where a trial is heading. Slower starters get their full run.
    watched = issubclass(config.model_class, SGDE)
    trainer.choose_epochs(train, valid, callback_fn=stop_if_behind if watched else None)
    return trainer.best_valid_score


def _study_name(settings: Space, distributions: Space, *parts: InteractionDataset) -> str:
    digest = hashlib.sha256(
        json.dumps([settings, distributions], sort_keys=True, default=repr).encode()
    )
    for part in parts:
        for column in (part.users, part.items, part.ratings):
            digest.update(b"" if column is None else column.numpy().data)
    return digest.hexdigest()


def _write_winner(output: FilePath, config: RunConfig, given: Space, result: Tuning) -> None:
    """With the caller's fixed settings too, so that the file alone repeats the winning trial."""
    fixed = {
        key: config[key] for key in given if key not in ("data_path", "use_gpu", "gpu_id", "seed")
    }
    fixed = properties.read("baselines").get(config["model"], {}) | fixed
    fixed |= {key: given[key] for key in fixed.keys() & {"eval_args"}}
    note = (
        f"{config['model']} on {config['dataset']!r}: validation {result.metric} "
        f"{result.best_score:.4f}, the best of {len(result.trials)} trials"
    )
    write_text(output, f"# {note}\n{yaml.safe_dump(fixed | result.best_settings)}")
