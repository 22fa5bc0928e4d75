"""Columns that describe a group are found, filled in and checked."""

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.data.encode import declared_schema, encode, learn
from bayesbn.model.program import Program
from bayesbn.model.soundness import check_soundness
from bayesbn.spec.model_file import from_format_1


def hospitals(n_sites=30, size=6):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(n_sites), size)
    return pd.DataFrame(
        {
            "site": site,
            "region": site // 3,
            "ward": site * 2 + np.arange(len(site)) % 2,
            "nurse": np.resize(range(size), len(site)),
            "rain": rng.normal(0, 1, n_sites)[site // 3],
            "area": rng.uniform(100, 900, n_sites).round(1)[site],
            "kind": rng.choice(list("abc"), n_sites)[site],
            "y": rng.normal(size=len(site)),
        }
    )


def levels(graph, data, **settings):
    schema = learn(bbn.Network(graph, **{"group": "site"} | settings), data)[0]
    return {v.name: v.level for v in schema.variables if v.level}


def test_each_node_gets_the_coarsest_level_and_effects_only_from_above():
    group = ["ward", "nurse", "site", "region"]
    network = bbn.Network("[rain][kind][area|rain:kind][y|area]", group=group)
    schema, _ = learn(network, hospitals())
    found = {
        v.name: (v.level, list(schema.resolved.settings(v.name).groups)) for v in schema.variables
    }
    assert found == {
        "rain": ("region", []),
        "kind": ("site", ["region"]),
        "area": ("site", ["region"]),
        "y": (None, group),
    }
    assert learn(schema.declared, hospitals())[0].variables == schema.variables


def test_gaps_are_filled_from_the_level_and_it_counts_once_in_the_scale():
    whole = hospitals().iloc[:-4]
    data = whole.assign(area=whole.area.where((whole.nurse % 2 == 1) & (whole.site > 0)))
    schema, table = learn(bbn.Network("[area][y|area]", group="site"), data)
    expected = whole.area.where(whole.site > 0)
    np.testing.assert_array_equal(table.values[:, 0], expected)
    np.testing.assert_array_equal(encode(schema, data, True).values[:, 0], expected)
    once = expected.groupby(whole.site).first()
    np.testing.assert_array_equal(schema.grouping("site").means["area"][:, 0], once)
    assert (schema.centres[0], schema.scales[0]) == pytest.approx((once.mean(), once.std()))


def test_what_chance_could_explain_is_left_alone():
    assert levels("[area][kind][y]", hospitals(60, 1)) == {}
    assert levels("[kind]", hospitals(4, 2)) == {}
    assert levels("[area]", hospitals(5, 4), continuous=["area"]) == {"area": "site"}
    # One death ends its patient's rows, and one pair of twins agree on a rare trait.
    site = np.r_[np.arange(60), np.repeat(np.arange(60, 260), 3)]
    assert levels("[died]", pd.DataFrame({"site": site, "died": site < 60})) == {}
    site = np.repeat(np.arange(300), 2)
    assert levels("[rare]", pd.DataFrame({"site": site, "rare": site == 7})) == {}
    # With many rows each, three sites of one region agree by chance.
    data = hospitals(6, 100).assign(kind=lambda d: np.where(d.region, "a", "b"))
    assert levels("[kind]", data, group=["site", "region"]) == {"kind": "site"}


def test_a_small_first_group_is_no_second_header():
    kind = np.repeat(["private clinic (day care)", *["public", "teaching"] * 10], 3)
    data = pd.DataFrame({"site": [f"Hospital {i // 3}" for i in range(63)], "kind": kind})
    assert levels("[kind]", data) == {"kind": "site"}


def test_one_huge_hospital_is_no_code_for_missing():
    data = hospitals().assign(area=lambda d: d.area.where(d.site > 0, 21437))
    assert levels("[area]", data) == {"area": "site"}
    with pytest.raises(bbn.DataError, match="looks like a code"):
        levels("[area]", data.replace({"area": {21437: 99999}}))


def test_it_can_be_declared_or_turned_off():
    assert levels("[kind]", hospitals(4, 2), nodes={"kind": {"level": "site"}}) == {"kind": "site"}
    assert levels("[kind]", hospitals(), nodes={"kind": {"level": False}}) == {}
    old = bbn.Network.from_dict(from_format_1({"graph": "[kind]", "group": "site"}))
    assert learn(old, hospitals())[0].variables[0].level is None
    network = bbn.Network("[y]", continuous=["y"], group="site", nodes={"y": {"level": "site"}})
    assert declared_schema(network, [1, 2]).grouping("site").constant == ("y",)


def test_a_declared_level_is_checked():
    data, nodes = hospitals(), {"area": bbn.Node(level="site")}
    with pytest.raises(bbn.DataError, match="'y', which varies within them, cannot be its parent"):
        levels("[y][area|y]", data, nodes=nodes)
    own = {"area": bbn.Node(level="site", groups=["ward"])}
    with pytest.raises(bbn.ModelError, match="cannot have effects of 'ward'"):
        levels("[area]", data, group=["site", "ward"], nodes=own)
    data.loc[7, "area"] = 555.5
    with pytest.raises(
        bbn.DataError, match=r"in 1 it is .* in row 6 and 555\.5 in row 7|555\.5 in row 7 and"
    ):
        levels("[area]", data, nodes=nodes)


def test_with_a_row_as_parent_a_node_stays_with_the_rows_and_says_so():
    schema, table = learn(bbn.Network("[y][kind|y][area|kind]", group="site"), hospitals())
    assert not any(v.level for v in schema.variables)
    assert "Reverse the arc from 'y' to 'kind'" in " ".join(table.notes)
    check_soundness(Program.read(bbn.Network("[y][kind|y]", group="site"), hospitals()))
    with pytest.raises(bbn.DataError, match="Reverse the arc from 'y' to 'area'"):
        check_soundness(Program.read(bbn.Network("[y][area|y]", group="site"), hospitals()))


def test_a_given_column_of_a_level_is_imputed_only_from_such_columns():
    data = hospitals()
    data.loc[data.site < 2, "area"] = data.loc[3, "y"] = np.nan
    data = data.assign(x=data.nurse + 0.5, z=data.y**2)
    network = bbn.Network("[area][kind][x][y][z]", given=["area", "kind", "x", "y"], group="site")
    found = {v.name: v.imputed_from for v in learn(network, data)[0].variables}
    assert (found["area"], found["y"]) == (("kind",), ("kind", "x", "area"))


def test_one_row_a_level_is_sound_and_an_exact_function_is_not():
    network = bbn.Network("[area][y|area]", group={"site": bbn.Group(time="ar1")})
    check_soundness(Program.read(network, hospitals(40, 1)))
    data = hospitals().assign(x=lambda d: d.y * d.area + d.site)
    network = bbn.Network("[y][x|y]", group=["nurse", "site"], continuous=["x"])
    check_soundness(Program.read(network.replace(random="intercept"), data))
    with pytest.raises(bbn.DataError, match="'x' is an exact function of its parents and group"):
        check_soundness(Program.read(network, data))
