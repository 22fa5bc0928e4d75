import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import bayesbn as bbn

CASES = Path(__file__).parents[2] / "shared" / "cases"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def case():
    """Open a reference case as (folder, description, rows as text)."""

    def load(name):
        folder = CASES / name
        if not folder.is_dir():
            pytest.skip("The reference cases are not here.")
        data = pd.read_csv(folder / "data.csv", dtype=str, keep_default_na=False, na_values=[""])
        return folder, json.loads((folder / "case.json").read_text()), data

    return load


@pytest.fixture(scope="session")
def clinic():
    """A small grouped fit with all three families and gaps in each, and its data."""
    from examples import clinic_data, clinic_network

    data = clinic_data(240, missing=0.12, seed=0)
    return bbn.fit(clinic_network(), data, draws=500, random_seed=1, progressbar=False), data
