"""Pictures of effects."""

import io

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit

import bayesbn as bbn

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.AccuracyWarning")


def marks(figure, gid):
    return [own for axes in figure.axes for own in axes.get_children() if own.get_gid() == gid]


def words(figure):
    figure.savefig(io.BytesIO(), format="png")
    return " ".join(own.get_text() for own in figure.findobj(lambda a: hasattr(a, "get_text")))


def test_a_curve_is_the_standardised_mean_and_is_dashed_past_the_data(clinic):
    fit, levels = clinic[0], [45, 50, 55, 120]
    figure = bbn.plot_effect(fit, "stay", "age", levels)
    expected = fit.thin(2).effect("stay", "age", levels, scale="mean").summary()["mean"]
    np.testing.assert_allclose(marks(figure, "estimate")[0].get_ydata(), expected)
    assert np.isnan(marks(figure, "supported")[0].get_ydata()).tolist() == [False] * 3 + [True]
    assert "No overlap" in words(figure)
    assert sum(bar.get_height() for bar in figure.axes[-1].patches) == clinic[1].age.count()
    assert len(marks(bbn.plot_effect(fit.thin(20), "pain", "age", by="site"), "estimate")) == 9


def test_a_forest_counts_the_rows_and_marks_a_subgroup_with_no_treated():
    rng = np.random.default_rng(0)
    ward = np.resize(["$a$", "b"], 100)
    data = pd.DataFrame({"ward": ward, "x": (ward == "b") & (np.arange(100) < 40)})
    data["y"] = rng.random(100) < 0.3 + 0.3 * data.x
    fit = quick_fit(bbn.Network("[ward][x|ward][y|x:ward]"), data)
    figure = bbn.plot_effect(fit, "y", "x", by="ward", scale="odds_ratio")
    expected = fit.effect("y", "x", state=True, by="ward", scale="odds_ratio").summary()
    np.testing.assert_allclose(marks(figure, "estimate")[0].get_xdata(), expected["mean"])
    ends = np.array(marks(figure, "interval")[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, expected.iloc[:, 2:])
    assert list(marks(figure, "unsupported")[0].get_ydata()) == [0]
    text = words(figure)
    assert "0 against 50 rows, no overlap for 100%" in text
    assert "20 against 30 rows" in text
    assert r"ward \$a\$" in text
    bbn.plot_answer(fit.effect("y", "x", by="ward"))
    with pytest.raises(bbn.ModelError, match="needs a fit"):
        bbn.plot_effect(fit.network, "y", "x")
