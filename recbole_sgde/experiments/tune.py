"""Search a model's settings on validation rows."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
import yaml
from recbole.data import create_dataset
from recbole.utils import init_seed
from tqdm import tqdm

from ..data.files import FilePath, write_text
from ..errors import ran_out_of_memory
from ..models.sgde import SGDE
from ..plugin import properties
from ..plugin.config import Files, RunConfig, given_settings, read_settings
from ..plugin.dataset import InteractionDataset, split_seed
from .identity import identity
from .run import ROW_KEYS, fair_config, new_trainer, require_same_rows

Space = Mapping[str, Any]
"""For each setting, a list of choices, or `low` and `high` with an optional `log` or `step`."""

_NOT_THE_SPLIT = {"dataset", "data_path", "seed", "metrics", "topk", "valid_metric"}


@dataclass(frozen=True)
class Tuning:
    """The outcome of a search: the best settings and their validation score on `metric`."""

    best_settings: dict[str, Any]
    """The winning point, with `split_seed` and any other setting that chose the rows."""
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
    """Run trials at different points until there are `trials`, or no point is left.

    Args:
        model: The name or class of a general recommender.
        dataset: A folder under `data_path`, or a named dataset.
        trials: How many in all, counting resumed ones.
        output: A YAML file for the winner. The search resumes from the journal beside it.
        space: A search space, or a YAML file of one, in place of the default.
        config_files, config_dict: Settings, which stay fixed.
        progress: Whether to show a progress bar.

    Returns:
        The best settings, their validation score, and a table of the trials.
    """
    import optuna

    from .journal import open_journal
    from .space import SearchSpace, finished_trials

    if trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    given = given_settings(model, config_files, config_dict)
    config = fair_config(model, dataset, given)
    search = SearchSpace(_space(config, space, given))
    train, valid = _without_test(config)
    # The settings under search do not name the study, so shipping the winner does not restart it.
    fixed = {key: value for key, value in identity(config).items() if key not in search.axes}

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with open_journal(output) as storage:
        study = optuna.create_study(
            storage=storage,
            study_name=_study_name(fixed, search.axes, train, valid),
            direction="maximize" if config["valid_metric_bigger"] else "minimize",
            load_if_exists=True,
            pruner=optuna.pruners.PercentilePruner(25, n_startup_trials=8, n_warmup_steps=2),
        )
        states = optuna.trial.TrialState
        for interrupted in study.get_trials(states=[states.RUNNING]):
            study.tell(interrupted.number, state=states.FAIL)
        done, total = len(finished_trials(study)), int(min(trials, search.size))
        if not (done or study.get_trials(states=[states.WAITING])):
            study.enqueue_trial(search.starting_point(config))
        with tqdm(range(done, total), "Tuning", total, initial=done, disable=not progress) as bar:
            for number in bar:
                seed = (config["seed"] + number) % 2**32
                study.sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=min(10, max(3, trials // 3)), multivariate=True
                )
                trial = search.ask(study, seed)
                try:
                    trial_config = fair_config(model, dataset, given | trial.params)
                    study.tell(trial, _validation_score(trial, trial_config, train, valid))
                    bar.set_postfix(best=study.best_value)
                except optuna.TrialPruned:
                    study.tell(trial, state=states.PRUNED)
                except Exception as error:
                    if not (
                        isinstance(error, ValueError | ArithmeticError) or ran_out_of_memory(error)
                    ):
                        raise
                    trial.set_user_attr("error", str(error))
                    study.tell(trial, state=states.PRUNED)

        finished = finished_trials(study)
        table = pd.DataFrame({**t.params, "score": t.value, **t.user_attrs} for t in finished)
        if table["score"].isna().all():
            raise ValueError(f"every trial failed; the last because {table['error'].iloc[-1]}")
        best = study.best_params | _split_settings(config, given)
        result = Tuning(best, study.best_value, config["valid_metric"], table)
    if output is not None:
        _write_winner(output, config, given, result)
    return result


def _space(config: RunConfig, space: Space | FilePath | None, given: Space) -> Space:
    """The caller's space, or the default one less the settings that the caller fixed."""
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
    return space


def _split_settings(config: RunConfig, given: Space) -> dict[str, Any]:
    """What chose the search's rows. Another split would test on rows that chose the winner."""
    chosen = {key: given[key] for key in given if key in ROW_KEYS - _NOT_THE_SPLIT}
    return chosen | {"split_seed": split_seed(config)}


def _without_test(config: RunConfig) -> tuple[InteractionDataset, InteractionDataset]:
    """Training and validation rows, renumbered so that not even the test rows' ids remain."""
    train, valid, _ = create_dataset(config).build()
    if not len(valid):
        raise ValueError("there are no validation rows to tune on")
    rows = InteractionDataset.view_of(config, train.rows.append(valid.rows).compact())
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


def _study_name(settings: Space, axes: Space, *parts: InteractionDataset) -> str:
    described = [settings, axes, *(part.rows.fingerprint for part in parts)]
    return hashlib.sha256(json.dumps(described, sort_keys=True, default=repr).encode()).hexdigest()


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
