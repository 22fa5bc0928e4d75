"""R as a peer: lme4, mice and bnlearn. Needs ``Rscript`` on PATH, or its path in RSCRIPT."""

import os
import subprocess
import tempfile
from pathlib import Path


def seconds(package, call, data):
    """Time a call on the table ``d``, without R's start, the package's loading or the reading."""
    script = f"""
        suppressMessages(library({package}))
        d <- read.csv("rows.csv", stringsAsFactors = TRUE, na.strings = "")
        cat(system.time(suppressWarnings(suppressMessages({call})))[["elapsed"]])
    """
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "rows.csv", index=False)
        Path(folder, "run.R").write_text(script)
        command = [os.environ.get("RSCRIPT", "Rscript"), "run.R"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])
