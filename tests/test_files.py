"""Outputs are whole or absent, and replace nothing but an ordinary file's contents."""

import os
import resource
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from recbole_sgde.data.files import replacing, resolved, write_text
from recbole_sgde.data.writing import write_frames


def write_table(path, n_rows=3):
    write_frames([pd.DataFrame({"item": np.arange(n_rows)})], path)


def write_tensors(path, n_rows=3):
    with replacing(path) as draft:
        save_file({"item": torch.arange(n_rows)}, draft)


def write_pickle(path, n_rows=3):
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(torch.arange(n_rows), file)


def write_lines(path, n_rows=3):
    write_text(path, "item\n" * n_rows)


@pytest.fixture(params=[write_table, write_tensors, write_pickle, write_lines])
def write(request):
    """Each library that writes a draft."""
    return request.param


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o640, 0o666, 0o444])
def test_a_new_file_has_the_usual_mode_and_a_replaced_one_keeps_its_own(write, kept):
    Path("usual").touch()
    write("out.csv")
    assert mode("out.csv") == mode("usual")
    os.chmod("out.csv", kept)
    write("out.csv")
    assert mode("out.csv") == kept


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_group():
    write_lines("out.csv")
    os.chown("out.csv", 1234, 5678)
    write_lines("out.csv")
    assert (os.stat("out.csv").st_uid, os.stat("out.csv").st_gid) == (1234, 5678)


def test_no_one_else_can_reach_a_draft_and_a_failure_leaves_the_old_file():
    write_text("out.csv", "old")
    with pytest.raises(ZeroDivisionError), replacing("out.csv") as draft:
        draft.write_text("new")
        assert mode(draft.parent) == 0o700
        raise ZeroDivisionError
    assert (os.listdir(), Path("out.csv").read_text()) == (["out.csv"], "old")


def test_a_link_is_written_through_even_if_its_file_is_missing(write):
    Path("out.csv").symlink_to("store/real.gz")
    for n_rows in (3, 500):
        write("out.csv", n_rows)
        write("plain.csv", n_rows)
        assert Path("out.csv").is_symlink()
        assert Path("store/real.gz").read_bytes() == Path("plain.csv").read_bytes()


def test_a_tilde_is_the_home_folder(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("~/out.csv")
    assert (os.listdir(), os.listdir("home")) == (["home"], ["out.csv"])
    Path("link").symlink_to("home")
    assert resolved("~/out.csv") == resolved("link/../link/out.csv") == tmp_path / "home/out.csv"


@pytest.mark.parametrize("name", ["it's; -- \\.csv", "a=1/[b]*?.csv", "é" * 125 + ".csv"])
def test_any_name_will_do(name):
    write_table(name)
    assert Path(name).read_text() == "item\n0\n1\n2\n"


def test_a_pipe_gets_the_bytes_and_stays_a_pipe(write):
    os.mkfifo("out.csv")
    reader = os.open("out.csv", os.O_RDONLY | os.O_NONBLOCK)
    write("out.csv")
    write("plain.csv")
    with open(reader, "rb") as pipe:
        assert pipe.read() == Path("plain.csv").read_bytes()
    assert Path("out.csv").is_fifo()


def test_standard_output_that_leads_to_a_file_is_added_to(capfd):
    print("before")
    write_text("/dev/fd/1", "result\n")
    print("after")
    assert capfd.readouterr().out == "before\nresult\nafter\n"


@contextmanager
def room_for(n_bytes):
    """Writes past this size fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_a_lack_of_room_is_one_line_that_names_the_output(write, name):
    write_text(name, "old")
    with pytest.raises(OSError) as caught, room_for(1 << 16):
        write(name, 100_000)
    assert str(caught.value) == f"cannot write {name}: File too large"
    assert (os.listdir(), Path(name).read_text()) == ([name], "old")


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_while_duckdb_writes_comes_out_as_itself(number, raised):
    def handler(*_):
        raise raised

    def interrupt():
        while not finished.wait(0.001):
            with suppress(FileNotFoundError):
                if any(draft.stat().st_size for draft in Path().glob(".*/*")):
                    return os.kill(os.getpid(), number)

    finished, previous = threading.Event(), signal.signal(number, handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(raised):
            write_table("out.jsonl", 5_000_000)
        assert signal.getsignal(number) is handler
    finally:
        finished.set()
        signal.signal(number, previous)
    assert os.listdir() == []


def test_a_table_can_be_written_from_a_thread():
    with ThreadPoolExecutor() as pool:
        pool.submit(write_table, "out.csv", 1).result()
    assert Path("out.csv").read_text() == "item\n0\n"


def test_formulas_stay_text_in_csv_and_ids_stay_exact_elsewhere():
    ids = ["=1+1", "@x", "-2+3", " +1", "-5", "007", 'a,"b"']
    frame = pd.DataFrame({"item": ids, "score": -1.5})
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        assert write_frames([frame[:0], frame[:3], frame[3:]], name) == 7
    written = pd.read_csv("out.csv", dtype=str)
    assert written["item"].tolist() == ["'=1+1", "'@x", "'-2+3", "' +1", *ids[4:]]
    assert set(written["score"]) == {"-1.5"}
    assert duckdb.read_parquet("out.parquet").df()["item"].tolist() == ids
    assert pd.read_json("out.jsonl", lines=True, dtype=False)["item"].tolist() == ids
