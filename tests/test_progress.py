import subprocess
import sys

import numpy as np
import pandas as pd

from vgp import GP, SymbolicRegressor


def test_terminal_shows_the_front_with_names_as_plain_text(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    X = pd.DataFrame({"[bold]x": np.linspace(1, 2, 30)})
    SymbolicRegressor(GP(population=20), generations=1, random_state=0, verbose=True).fit(X, X["[bold]x"].to_numpy())
    stderr = capsys.readouterr().err
    assert "y: generation 0 of 1" in stderr
    assert "`[bold]x`" in stderr


def test_log_lines_do_not_import_rich():
    script = (
        "import sys; from vgp.progress import show_progress; from vgp.tasks.settings import Settings\n"
        "with show_progress('y', Settings().problem([[1.0]], [1.0]), 1): assert 'rich' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stderr=subprocess.DEVNULL)
