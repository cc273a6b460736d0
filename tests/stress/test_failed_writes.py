"""Killing the process during a save, or filling the disk, leaves the earlier output whole."""

import itertools
import multiprocessing
import os
import signal
import sys

import numpy as np
import pytest

import hingemix as hm
from hingemix.cli import main
from hingemix.io import _atomic
from hingemix.io._models import model_bytes
from tests.io.models.zoo import CODES, X, fitted

resource = pytest.importorskip("resource")

COMMANDS = {
    "model": "fit {data} --out {out}/model.hmx",
    "model and figure": "fit {data} --tune --C 1,2 --gamma 1 --folds 2 --out {out}/model.hmx",
    "predictions": "predict {model} {data} --decisions --out {out}/predictions.csv",
    "export": "export {model} {out}/exported.model",
    "study": "study {data} --lambdas 1 --out {out}",
    "clusters": "cluster {data} --components 2 --family VVV --out {out}",
    "bias and variance": "bias-variance {data} --rounds 5 --members 2 --out {out}",
}


def exit_code_of(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def die_at_line(count, function, *arguments):
    """Call the function, and be killed as the writer comes to its line number ``count``."""
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != _atomic.__file__:
            return None
        if event == "line" and next(lines) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    function(*arguments)


def test_a_kill_at_any_line_of_a_save_leaves_the_old_model_or_the_new(tmp_path):
    old, new, path = model_bytes(fitted("svr")[0]), fitted("svc")[0], tmp_path / "model.hmx"
    survivors = []
    for count in itertools.count():
        path.write_bytes(old)
        if (code := exit_code_of(die_at_line, count, hm.save, new, path)) == 0:
            break
        assert code == -signal.SIGKILL
        survivors.append(path.read_bytes())
    assert set(survivors) == {old, model_bytes(new)}


def run_with_room(n_bytes, on_overflow, arguments, stderr):
    """The system stops a write at ``n_bytes``, with an error or by ending the process."""
    signal.signal(signal.SIGXFSZ, on_overflow)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))
    with stderr.open("w") as sys.stderr:
        main(arguments)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_full_disk_or_a_kill_in_mid_write_leaves_earlier_output(command, cli, tmp_path):
    data, model, out, stderr = (tmp_path / name for name in ("a.npz", "a.hmx", "out", "stderr"))
    np.savez(data, X=X, y=CODES)
    hm.save(hm.SVC().fit(X, CODES), model)
    arguments = [word.format(data=data, model=model, out=out) for word in command.split()]
    assert cli(*arguments).code == 0
    # Only the largest file lacks room, so the others are already on disk when it fails.
    room = max(map(len, contents(out).values())) * 3 // 4
    for path in out.iterdir():
        path.write_text(f"The earlier {path.name}")
    earlier = contents(out)

    assert exit_code_of(run_with_room, room, signal.SIG_IGN, arguments, stderr) == 1
    assert f"cannot write {out}" in stderr.read_text()
    assert contents(out) == earlier
    assert not list(out.glob(".hingemix-*"))

    assert exit_code_of(run_with_room, room, signal.SIG_DFL, arguments, stderr) == -signal.SIGXFSZ
    assert room in [path.stat().st_size for path in out.glob(".hingemix-*/new/*")]
    assert contents(out) == earlier
