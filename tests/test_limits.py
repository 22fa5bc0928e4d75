"""Work past a limit is refused by name, before the memory is taken."""

import subprocess
import sys
from pathlib import Path

import pytest

MESSAGES = {
    "circuit": "row 17, which lacks 'p0', 'p1'",
    "cells": "which lacks 'p0', 'p1'",
    "states": "'id' has 9,999 states",
    "groups": "'id' has 200,001 labels",
    "node": "'y' would have more than",
    "parameters": "of them for 'y'",
    "auto": "replace its interactions='auto'",
    "draws": "Take fewer draws",
    "rows": "300,000,000,000 rows",
    "query": "the query with no evidence, which lacks 'p0'",
    "dense": "which lacks 'p1'",
    "joint": "fewer nodes",
    "table": "The table of 'y'",
    "mixture": "262,144 distributions",
    "log-likelihood": "90,000 rows",
    "simulate": "Lower n",
}


@pytest.mark.skipif(sys.platform != "linux", reason="Needs a cap on address space.")
def test_each_limit_is_refused_within_half_a_gigabyte():
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("past_limits.py")], text=True, timeout=600
    )
    found = {name: rest for name, *rest in (line.split("\t") for line in printed.splitlines())}
    assert {name: kind for name, (kind, _) in found.items()} == dict.fromkeys(
        MESSAGES, "LimitError"
    )
    for name, words in MESSAGES.items():
        assert words in found[name][1]
