import base64
import re
from copy import copy
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import test_cli
from every_family import NETWORK as EVERY_FAMILY
from every_family import every_family_data, every_family_fit

import bayesbn as bbn
from bayesbn.presentation import report

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
run = test_cli.run

ODD, BEST = "<script>alert(1)</script>", '"><b>$x^$'
NETWORK = bbn.Network([(ODD, "größe")], group="<i>site", random="intercept")


class Page(HTMLParser):
    """A report's tags, and its text, table rows and pictures' words by section."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.rows, self.pictures = [], {}, {}, {}
        self._section, self._in_cell, self.source = None, False, path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes := dict(attributes)))
        if tag == "section":
            self._section = attributes["id"]
        elif tag == "tr":
            self.rows.setdefault(self._section, []).append([])
        elif tag in ("td", "th"):
            self._in_cell = True
            self.rows[self._section][-1].append("")
        elif tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(attributes["src"].split(",")[1]))
            assert not svg.findall(".//{*}script")
            words = [text.text for text in svg.findall(".//{*}text")]
            self.pictures.setdefault(self._section, []).append(words)

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text[self._section] = self.text.get(self._section, "") + data
        if self._in_cell:
            self.rows[self._section][-1][-1] += data


def number(cell):
    return float(cell.split()[0].rstrip("%").replace(",", "").replace("\N{MINUS SIGN}", "-"))


def numbers(text, after=""):
    """List the numbers that follow some words."""
    found = re.findall(r"\N{MINUS SIGN}?\d[\d,]*(?:\.\d+)?", text[text.index(after) + len(after) :])
    return list(map(number, found))


def quick_fit(network, data, draws=60):
    settings = {"tune": 100, "chains": 2, "cores": 1, "retry": False, "progressbar": False}
    return bbn.fit(network, data, draws=draws, random_seed=1, **settings)


def rows(n_groups, n=300):
    rng = np.random.default_rng(0)
    site, kind = np.arange(n) % n_groups, rng.integers(2, size=n)
    size = pd.Series(1000 + 2 * (site % 3) + kind + rng.exponential(size=n))
    size = size.mask(rng.random(n) < 0.3 * (site == 1))
    sites = [f"<u>{code}" for code in site]
    return pd.DataFrame({ODD: np.array(["_a", "<em>"])[kind], "größe": size, "<i>site": sites})


def written(comparison, folder):
    comparison.report(folder / "report.html")
    return Page(folder / "report.html")


@pytest.fixture(scope="module")
def fits():
    pooled = quick_fit(NETWORK.replace(group=None), rows(3), draws=1000)
    return {"pooled": pooled, BEST: quick_fit(NETWORK, rows(3))}


@pytest.fixture(scope="module")
def comparison(fits):
    return bbn.compare(fits)


@pytest.fixture(scope="module")
def page(comparison, tmp_path_factory):
    return written(comparison, tmp_path_factory.mktemp("report"))


def test_the_verdict_and_the_cautions_come_first(page, comparison):
    assert next(section for section in page.text if section) == "verdict"
    assert any("not reliable" in caution for caution in comparison.cautions)
    for sentence in comparison.cautions:
        assert sentence in page.text["verdict"]
    assert f"{BEST} best predicts new rows, and its lead is clear" in page.text["verdict"]
    assert page.text["verdict"].split()[:3] == ["Do", "not", "rely"]
    assert " ".join(comparison.findings) in page.text["ranking"]
    assert "fails checks of its assumptions at größe" in page.text["verdict"]


def test_the_ranking_has_the_tables_numbers(page, comparison):
    shown = page.rows["ranking"][1:3]
    assert [(row[0], row[-1]) for row in shown] == [(BEST, "unreliable"), ("pooled", "converged")]
    expected = comparison.table[["elpd", "se", "elpd_diff", "dse", "p", "weight"]].to_numpy(float)
    np.testing.assert_allclose([[*map(number, row[1:-1])] for row in shown], expected, atol=0.05)
    gap, error = expected[1, 2:4]
    drawn = numbers(page.rows["ranking"][4][2])
    assert drawn == pytest.approx([gap, gap - 2 * error, gap + 2 * error], abs=0.5)


def test_pareto_k_and_the_shares_of_nodes_add_up(page, comparison):
    for name, _, *counts, largest in page.rows["pareto"][1:]:
        assert sum(map(number, counts)) == 300
        assert number(largest) == pytest.approx(comparison.pareto_k[name].max(), abs=0.005)
    gaps = [number(row[2]) for row in page.rows["by-node"][-2:]]
    assert sum(gaps) == pytest.approx(comparison.table.loc["pooled", "elpd_diff"], abs=0.1)


def test_each_model_has_its_graph_terms_diagnostics_and_criticism(page, fits):
    for section, name in (("model-1", BEST), ("model-2", "pooled")):
        assert "größe" in page.pictures["graph" if name == BEST else section][0]
        assert f"1 + {ODD}" in page.text[section]
        assert f"{fits[name].verdict.by_node.loc['größe', 'r_hat']:.3f}" in page.text[section]
        assert "weakening the priors moves" in page.text[section]
        assert ("This fit is not reliable" in page.text[section]) == (name == BEST)
    assert "The residuals are skewed" in page.text["model-1"]


def test_an_arc_that_is_left_out_and_a_learned_graph_are_named(page, tmp_path):
    assert "leaves out no arc" in page.text["model-1"]
    apart = NETWORK.replace(graph=list(NETWORK.names), learned=True)
    own = written(bbn.compare({"apart": quick_fit(apart, rows(3))}), tmp_path)
    assert "The data call for 1 arc that apart leaves out" in own.text["verdict"]
    assert "Add an arc between" in own.text["model-1"]
    assert "take it as known" in own.text["model-1"]
    assert "script" not in [tag for tag, _ in own.tags]


def test_missing_cells_are_counted_by_column_and_site(page):
    header, (name, total, *by_site) = page.rows["missing"]
    gaps = rows(3)["größe"].isna().sum()
    assert [label[:4] for label in header[2:]] == ["<u>0", "<u>1", "<u>2"]
    assert (name, number(total), by_site) == ("größe", gaps, ["0", f"{gaps} ({gaps:.1f}%)", "0"])


def test_the_file_stands_alone_keeps_labels_as_text_and_holds_no_rows(page):
    assert not {"script", "u", "em", "iframe"} & {tag for tag, _ in page.tags}
    assert not any(label in page.source for label in (BEST, "<i>site"))
    targets = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert all(link.startswith("data:") or link in targets for link in links)
    assert "url(" not in page.source
    assert BEST in page.pictures["pareto"][0]
    assert not any(f"{value:.2f}" in page.source for value in rows(3)["größe"].dropna())


@pytest.mark.parametrize(
    ("criterion", "target", "words"),
    [
        ("loo", "größe", "Scored by LOO on größe, given the rest of its row"),
        ("waic", None, "Scored by WAIC on whole rows"),
        ("kfold", "größe", "Scored by K-fold on größe"),
        ("logo", None, "Scored by leave-one-group-out on whole rows"),
    ],
)
def test_every_criterion_is_reported(fits, tmp_path, criterion, target, words):
    comparison = bbn.compare(
        {BEST: fits[BEST]}, criterion, target=target, folds=2, random_seed=1, progressbar=False
    )
    page = written(comparison, tmp_path)
    assert words in page.text[None]
    assert ("pareto" in page.text) == (criterion == "loo")
    assert "not the score that ranks the models" in page.text["by-node"]
    elpd = number(page.rows["ranking"][1][1])
    assert elpd == pytest.approx(comparison.table["elpd"].iloc[0], abs=0.05)


def test_sixty_groups_get_a_line_each(tmp_path):
    page = written(bbn.compare({"many": quick_fit(NETWORK, rows(60, 600))}), tmp_path)
    lines = {row[0]: row[1:] for row in page.rows["missing"][3:]}
    assert len(lines) == 60
    assert number(lines["<u>1"][1]) == rows(60, 600)["größe"].isna().sum()


def test_a_latent_node_is_drawn_but_is_not_a_missing_column(tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((80, 14)) < rng.choice([0.2, 0.8], (80, 1))).add_prefix("q")
    network = bbn.Network([("class", name) for name in data], latent={"class": 2})
    page = written(bbn.compare({"classes": quick_fit(network, data, draws=20)}), tmp_path)
    assert {"class", "latent"} <= set(page.pictures["graph"][0])
    assert "class is latent" in page.text["missing"]
    assert "No cell is missing" in page.text["missing"]
    assert "Of the 14 nodes, 12 are shown" in page.text["model-1"]
    assert "Not available. Prior sensitivity needs at least 100 draws" in page.text["model-1"]


def test_every_family_is_checked_compared_and_reported(tmp_path):
    data, nodes = every_family_data(), {**EVERY_FAMILY.nodes, "heavy": bbn.Node(family="gaussian")}
    families = bbn.check(EVERY_FAMILY, data).nodes["family"]
    assert list(families[["visits", "cost"]]) == ["poisson", "own gamma (continuous)"]
    normal = quick_fit(EVERY_FAMILY.replace(nodes=nodes), data)
    bbn.compare({"t": every_family_fit(), "normal": normal}, "waic").report(tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    (predictive,), (graph, _) = page.pictures["model-1"], page.pictures["model-2"]
    assert {"poisson", "own gamma"} <= set(graph)
    assert "Student-t for heavy" in page.text["methods"]
    assert sum("imputed" in word for word in predictive) == 7
    assert "family='student_t'" in page.text["model-2"]


def test_a_breakdown_past_a_limit_is_explained(fits, tmp_path, monkeypatch):
    def refuse(*_):
        raise bbn.LimitError("The circuit would be too large.")

    monkeypatch.setattr("bayesbn.comparison.ranking.loo_by_node", refuse)
    page = written(bbn.compare({"pooled": fits["pooled"]}), tmp_path)
    assert "Not available. The circuit would be too large." in page.text["by-node"]


def test_a_bad_path_or_argument_is_refused(comparison, fits, tmp_path):
    with pytest.raises(bbn.FileError, match="Cannot write"):
        comparison.report(tmp_path / "absent" / "report.html")
    with pytest.raises(bbn.BayesBNError, match="not a dict"):
        report.write_report(fits, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def report_of(fit, folder, **options):
    fit.report(folder / "fit.html", **options)
    page = Page(folder / "fit.html")
    page.text = {section: " ".join(text.split()) for section, text in page.text.items()}
    return page


def test_a_fits_report_opens_with_its_findings_in_words(fits, tmp_path):
    fit = fits["pooled"]
    page = report_of(fit, tmp_path, title="<b>Mine", ci_prob=0.95)
    assert list(page.text)[1:] == ["verdict", "graph", "arcs", "missing", "model-1", "methods"]
    assert "<b>Mine" in page.text[None]
    line = fit.arc_effects(ci_prob=0.95).iloc[0]
    said = numbers(page.text["verdict"], "is _a rather than <em>, größe is on average")[:4]
    expected = [-line["mean"], 95, -line["eti95_ub"], -line["eti95_lb"]]
    assert said == pytest.approx(expected, abs=0.005)
    assert "lower (95% interval" in page.text["verdict"]
    assert "would be" not in page.text["verdict"]
    assert "Do not rely" not in page.text["verdict"]


def test_the_users_answers_lead_in_percentages_and_words(tmp_path):
    fit = quick_fit(bbn.Network("[tobacco][preterm|tobacco]"), bbn.load_opt(), draws=300)
    effect, chance = fit.effect("preterm", "tobacco"), fit.query("preterm")["yes"]
    ratio = fit.effect("preterm", "tobacco", state="yes", scale="ratio")
    page = report_of(
        fit, tmp_path, effects=[effect["yes"], ratio, {"<u>All": chance, "Odd": ratio - 1}]
    )
    points, times, share = (float(own.draws.mean()) for own in (effect["yes"], ratio, chance))
    opening = "If tobacco were yes for everyone rather than no, the chance of preterm being yes"
    text = page.text["verdict"]
    said = re.findall(rf"{opening} would be (\S+) (percentage points higher|times as high)", text)
    assert [words[0] for _, words in said] == ["p", "t"]
    assert number(said[0][0]) == pytest.approx(100 * points, abs=0.5)
    assert number(said[1][0]) == pytest.approx(times, abs=0.05)
    assert numbers(text, "<u>All P(preterm=yes):")[0] == pytest.approx(100 * share, abs=0.05)
    assert numbers(text, "- 1:")[0] == pytest.approx(times - 1, abs=0.05)
    assert text.index(opening) < text.index("The graph has one relation")
    for wrong in ({"effects": ["preterm"]}, {"ci_prob": 95}, {"title": 1}):
        with pytest.raises(bbn.ModelError, match=next(iter(wrong))):
            fit.report(tmp_path / "wrong.html", **wrong)


def test_the_methods_have_the_fits_own_seed_and_versions_or_say_that_they_lack(fits, tmp_path):
    fit = copy(fits[BEST])
    fit.settings = fit.settings | {"versions": {"bayesbn": "0.0.7", "nutpie": "0.1"}}
    fit.save(tmp_path / "fit.nc")
    methods = report_of(bbn.load(tmp_path / "fit.nc"), tmp_path).text["methods"]
    for words in ("2 chains of 60 draws after 100", "random seed 1.", "did not pass"):
        assert words in methods
    assert "intercepts varied between the 3 levels of <i>site" in methods
    assert "fitted with bayesbn 0.0.7, with nutpie 0.1." in methods
    old = report_of(bbn.load(Path(__file__).parents[1] / "saved" / "format_1.nc"), tmp_path)
    assert "does not record the seed or the versions" in old.text["methods"]
    assert "random seed" not in old.text["methods"]


def test_a_fit_without_rows_gives_the_reason_for_each_part_that_needs_them(fits, tmp_path):
    fits[BEST].save(tmp_path / "fit.nc", data=False)
    page = report_of(bbn.load(tmp_path / "fit.nc"), tmp_path)
    for section in ("verdict", "arcs", "groups", "missing", "model-1"):
        assert "saved without" in page.text[section]
    assert "größe" in page.pictures["graph"][0]


@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_a_small_group_shows_nowhere_even_in_the_users_answers(tmp_path, pooling):
    data = rows(3)
    data.loc[:2, ["<i>site", ODD, "größe"]] = ["Ann Lee", "_a", 1077.0]
    fit, site = quick_fit(NETWORK.replace(pooling=pooling), data), "<i>site"
    with pytest.warns(bbn.AccuracyWarning, match="Ann Lee"):
        split, among = (
            fit.effect("größe", ODD, **own) for own in ({"by": site}, {"among": {site: "Ann Lee"}})
        )
    own = fit.query("größe", group="Ann Lee")
    secret = [among, split["ann lee"] - split["<u>0"], {"Ann Lee": own}, 2 * own]
    page = report_of(fit, tmp_path, effects=[split, *secret, fit.query("größe", group="<u>1")])
    words = [word for pictures in page.pictures.values() for own in pictures for word in own]
    assert "Ann" not in " ".join([*page.text.values(), *filter(None, words)])
    assert "4 answers are left out" in page.text["verdict"]
    assert "E(größe | <i>site=<u>1)" in page.text["verdict"]
    assert [row[0] for row in page.rows["verdict"][1:-1]] == ["<u>0", "<u>1", "<u>2"]
    assert "1 of them is too small to be shown" in page.text["groups"]
    assert max(number(row[2]) for row in page.rows["groups"][1:] if row[2]) < 1050


def test_an_outer_groups_average_leaves_out_the_one_small_group_in_it(tmp_path):
    data = rows(6).assign(region=np.arange(300) % 2)
    data.loc[[0, 2], ["<i>site", "größe"]] = ["Ann Lee", 5000.0]
    network = bbn.Network("[größe]", group="region/<i>site", missing={"größe": []})
    page = report_of(quick_fit(network, data), tmp_path)
    averages = {row[0]: number(row[2]) for row in page.rows["groups"] if row[0] in ("0", "1")}
    assert data.groupby("region")["größe"].mean()[0] > 1050
    assert averages == pytest.approx({"0": 1003.5, "1": 1003.5}, abs=3)


def test_sequences_are_compared_but_not_named(tmp_path):
    data = rows(12, 120).assign(person=lambda own: "id" + own["<i>site"].str[3:])
    network = bbn.Network("[größe]", sequence="person", group="person", lags=[("größe", "größe")])
    fit = quick_fit(network.replace(random="intercept"), data)
    page = report_of(fit, tmp_path, effects=fit.query("größe", group="id3"))
    assert "12 groups, from lowest to highest" in page.text["groups"]
    assert not re.search(r"id\d", " ".join(page.text.values()))


FIT = ["fit", "pooled.toml", "data.csv", "-o", "new.nc", *test_cli.QUICK]


def test_the_command_line_goes_from_a_table_to_an_effect_and_a_report(run, tmp_path):
    asked = ["--effect", "stay", "smoker", "--title", "Smoking"]
    assert run(*FIT, *asked, "--report", "a.html").endswith("Wrote a.html.\n")
    assert run("report", *asked, "new.nc", "-o", "b.html") == "Wrote b.html.\n"
    first, second = (Page(tmp_path / name) for name in ("a.html", "b.html"))
    assert "the average stay would be" in first.text["verdict"]
    assert first.source == second.source
    assert "one of the inputs" in run("report", "new.nc", "-o", "new.nc")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--effect stay smoker", "need --report"),
        ("--report r.html --effect stay smokr", "Did you mean 'smoker'"),
        ("--effect stay --report r.html", "takes two nodes"),
        ("--report new.nc", "cannot both"),
    ],
)
def test_a_bad_option_is_refused_before_the_sampling(run, tmp_path, options, words):
    assert words in run(*FIT, *options.split())
    assert not (tmp_path / "new.nc").exists()
