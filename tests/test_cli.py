import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from recbole.data import create_dataset
from support import CHILD_ENV, ROOT, configure

from recbole_sgde import Recommender
from recbole_sgde.cli import importing, main


def test_the_script_prints_metrics_and_times_and_writes_the_result(toy):
    Path("mine.yaml").write_text("epochs: 2\nSGDE: {alpha: 5}\nBPR: {embedding_size: 3}")
    flags = (
        "--model SGDE --dataset=toy --beta -1 --metrics=[NDCG,Recall] --use_gpu=false "
        "--config_files=mine.yaml --result_file=out/r.json"
    )
    command = [sys.executable, ROOT / "run_recbole_sgde.py", *flags.split()]
    output = subprocess.check_output(command, env=CHILD_ENV, text=True)
    result = json.loads(Path("out/r.json").read_text())
    assert f"{result['test_result']['ndcg@10']:.4f}" in output
    assert all(stage in output for stage in ("load", "train", "test"))
    assert [result["settings"][key] for key in ("alpha", "beta", "epochs", "embedding_size")] == [
        5,
        -1,
        2,
        64,
    ]
    assert Path(result["checkpoint"]).exists()
    sources = {line.split()[0]: " ".join(line.split()[1:]) for line in output.splitlines() if line}
    assert [sources[key] for key in ("alpha", "beta", "n_components")] == [
        "mine.yaml 5",
        "the command line -1",
        "properties/model/SGDE.yaml 64",
    ]
    assert "recbole" in result["versions"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --model=SGDDE", "did you mean SGDE"),
        ("run --dataset=toy --epoch=3", "did you mean epochs"),
        ("run --dataset=toy --whatever=3", "no setting named whatever"),
        ("run --dataset=toy --n_components=0", "n_components=0"),
        ("run --dataset=toy --learning_rate=1e9", "diverged"),
        ("run --dataset=toy --alpha", "needs a value"),
        ("run --config_files=absent.yaml", "absent.yaml"),
        ("run --dataset=toy --eval_args={'mod':'uni5'}", "eval_args="),
        ("run --dataset=toy --gpu_id=cuda:1", "gpu_id="),
        ("run --dataset=toy --user_inter_num_interval=50", "user_inter_num_interval="),
        ("run --dataset=toy --clip_grad_norm=1", "clip_grad_norm="),
        ("run --dataset=toy --encoding=foo", "unknown encoding"),
        ("run --dataset=toy --model=BPR --learning_rate=auto", "give a number"),
        ("run --dataset=toy --embedding_size=100000000000000", "memory"),
        ("run --dataset=toy --result_file=dataset/toy/toy.inter", "overwrite"),
        (
            "fit dataset/toy/toy.inter --output=m --user_inter_num_interval=[5,inf)",
            "filter it first",
        ),
        ("run --nproc=2", "torchrun"),
        ("run --dataset=toy --team=1", "no setting named team"),
        ("fit absent.csv --output=m --restoring=True", "no setting named restoring"),
        ("fit absent.csv --output=m --result_fil=q", "did you mean result_file"),
        ("fit absent.csv --output=m --user_colum=a", "did you mean user_column"),
        ("fit absent.csv --output=m --protocol=sgde-paper", "no protocol of fit"),
        ("fit absent.csv --output=m --result_file=m", "overwrite"),
        ("import dataset/toy/toy.inter --dataset=toy --overwrite", "overwrite the input"),
        ("fit absent.csv --output=m.sgde", "absent.csv"),
        ("fit dataset/toy/toy.inter --output=dataset/toy/toy.inter", "overwrite the input"),
        ("fit dataset/toy/toy.inter --output=m.sgde --model=BPR", "this package's models"),
        ("import dataset/toy/toy.inter --dataset=toy", "--overwrite"),
        ("import dataset/toy/toy.inter --dataset=../toy", "not a path"),
        ("recommend dataset/toy/toy.inter", "not a saved model"),
        ("recommend m.sgde --output=top.xlsx", "should end in"),
        ("tune --model=AutoSGDE --dataset=toy", "nothing to tune"),
        ("compare --dataset=toy", "--models"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_exit(toy, capsys, arguments, message):
    assert main(arguments.split()) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ")
    assert message in last


def test_import_keeps_ids_ratings_and_times():
    ids = ["007", "NA", 'tab\there "quoted"', "é"]
    pd.DataFrame(
        {"user": ids, "item": ids, "rating": [1, 2.5, None, 0], "time": 1.7e12 + 1}
    ).to_csv("t.csv", index=False)
    assert main(["import", "t.csv", "--dataset=shop"]) == 0
    dataset = create_dataset(configure("GCNE", "shop"))
    assert dataset.field2id_token["user_id"].tolist()[1:] == ids
    assert dataset.viewed.values.nan_to_num(-1).tolist() == [1, 2.5, -1, 0]
    assert set(dataset.viewed.times.tolist()) == {1.7e12 + 1}


def test_fit_then_recommend_with_titles(rows, capsys):
    rows.to_csv("ratings.csv", index=False)
    Path("items.csv").write_text("item,title\n" + "".join(f"i{n},=Title {n}\n" for n in range(120)))
    assert (
        main(["fit", "ratings.csv", "--output=shop.sgde", "--model=SGDE", "--n_components=8"]) == 0
    )
    assert "Popularity" in capsys.readouterr().out
    assert {path.name for path in Path().iterdir()} == {"ratings.csv", "items.csv", "shop.sgde"}

    expected = Recommender.load("shop.sgde").recommend(["u7", "u12"], 3)
    assert (
        main(
            [
                "recommend",
                "shop.sgde",
                "--users=u7,u12",
                "--k=3",
                "--items=items.csv",
                "--output=top.csv",
            ]
        )
        == 0
    )
    written = pd.read_csv("top.csv")
    assert written["item"].tolist() == expected["item"].tolist()
    assert written["title"].tolist() == [f"'=Title {item[1:]}" for item in expected["item"]]

    capsys.readouterr()
    assert main(["recommend", "shop.sgde", "--history", "i1,i5", "--k=2"]) == 0
    printed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert printed == [
        "item",
        *Recommender.load("shop.sgde").recommend_for(["i1", "i5"], 2)["item"],
    ]


def test_import_keeps_a_pair_s_other_times(capsys):
    Path("t.csv").write_text("user,item,rating,time\na,x,1,5\na,x,2,5\na,x,3,9\n")
    assert main(["import", "t.csv", "--dataset=shop"]) == 0
    assert "merged 1 repeated" in capsys.readouterr().out
    assert pd.read_csv("dataset/shop/shop.inter", sep="\t")["rating:float"].tolist() == [2, 3]


def test_a_suggestion_is_one_of_the_command_s_own_options(capsys):
    assert main(["fit", "absent.csv", "--output=m", "--relation_id=3"]) == 1
    assert "did you mean" not in capsys.readouterr().err


def test_debug_shows_the_traceback():
    with pytest.raises(FileNotFoundError):
        main(["recommend", "absent.sgde", "--debug"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_one_line(monkeypatch, capsys, number):
    monkeypatch.setattr(
        importing, "read_interactions", lambda *_, **__: signal.raise_signal(number)
    )
    assert main(["import", "t.csv", "--dataset=shop"]) == 128 + number
    assert capsys.readouterr().err == "error: interrupted\n"


def test_a_tilde_is_the_home_folder(rows, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("home").mkdir()
    rows.to_csv("home/t.csv", index=False)
    for command in (
        "fit ~/t.csv --model=SGDE --epochs=1 --output=~/m.sgde",
        "recommend ~/m.sgde --output=~/top.csv",
        "import ~/t.csv --dataset=shop --data_path=~/data",
    ):
        assert main(command.split()) == 0
    assert main(["fit", "home/t.csv", "--output=~/t.csv"]) == 1
    assert {path.name for path in Path().glob("*/*")} == {"t.csv", "m.sgde", "top.csv", "data"}
