"""The bundled data set. ``README.md`` beside this file gives its source and licence."""

from pathlib import Path

import pandas as pd

from bayesbn.spec.network import Network

_HERE = Path(__file__).parent


def load_opt() -> pd.DataFrame:
    """Load part of the Obstetrics and Periodontal Therapy trial: 823 women in four clinics.

    The data are those of Michalowicz et al. (2006), from the R package medicaldata (MIT).

    Returns
    -------
    pandas.DataFrame
        One row for each woman, with the trial's own gaps.
    """
    return pd.read_csv(_HERE / "opt.csv")


def opt_networks() -> dict[str, Network]:
    """Read the candidate networks that the demo compares."""
    # A wheel carries the model files; a checkout has them at its top.
    folder = next(f for f in (_HERE / "models", _HERE.parents[1] / "models") if f.is_dir())
    return {path.stem: Network.from_toml(path) for path in sorted(folder.glob("opt_*.toml"))}
