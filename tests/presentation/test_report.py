import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from every_family import NETWORK as EVERY_FAMILY
from every_family import every_family_data, every_family_fit

import bayesbn as bbn
from bayesbn.presentation import report

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")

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
    return float(cell.split()[0].replace(",", "").replace("\N{MINUS SIGN}", "-"))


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
    for sentence in (*comparison.findings, *comparison.cautions):
        assert sentence in page.text["verdict"]
    assert "fails checks of its assumptions at größe" in page.text["verdict"]


def test_the_ranking_has_the_tables_numbers(page, comparison):
    shown = page.rows["ranking"][1:]
    assert [(row[0], row[-1]) for row in shown] == [(BEST, "unreliable"), ("pooled", "converged")]
    expected = comparison.table[["elpd", "se", "elpd_diff", "dse", "p", "weight"]].to_numpy(float)
    np.testing.assert_allclose([[*map(number, row[1:-1])] for row in shown], expected, atol=0.05)


def test_pareto_k_and_the_shares_of_nodes_add_up(page, comparison):
    for name, _, *counts, largest in page.rows["pareto"][1:]:
        assert sum(map(number, counts)) == 300
        assert number(largest) == pytest.approx(comparison.pareto_k[name].max(), abs=0.005)
    gaps = [number(row[2]) for row in page.rows["by-node"][1:]]
    assert sum(gaps) == pytest.approx(comparison.table.loc["pooled", "elpd_diff"], abs=0.1)


def test_each_model_has_its_graph_terms_diagnostics_and_criticism(page, fits):
    for section, name in (("model-1", BEST), ("model-2", "pooled")):
        assert "größe" in page.pictures[section][0]
        assert f"1 + {ODD}" in page.text[section]
        assert f"{fits[name].verdict.by_node.loc['größe', 'r_hat']:.3f}" in page.text[section]
        assert "Power-scaling the priors moves" in page.text[section]
        assert ("This fit is not reliable" in page.text[section]) == (name == BEST)
    assert "The residuals are skewed" in page.text["model-1"]


def test_an_arc_that_is_left_out_and_a_learned_graph_are_named(page, tmp_path):
    assert "leaves out no arc" in page.text["model-1"]
    apart = NETWORK.replace(graph=list(NETWORK.names), learned=True)
    own = written(bbn.compare({"apart": quick_fit(apart, rows(3))}), tmp_path)
    assert "The data call for 1 arc that 'apart' leaves out" in own.text["verdict"]
    assert "Add an arc between" in own.text["model-1"]
    assert "take it as known" in own.text["model-1"]
    assert "script" not in [tag for tag, _ in own.tags]


def test_missing_cells_are_counted_by_column_and_site(page):
    header, (name, total, *by_site) = page.rows["missing"]
    gaps = rows(3)["größe"].isna().sum()
    assert [label[:4] for label in header[2:]] == ["<u>0", "<u>1", "<u>2"]
    assert (name, number(total), by_site) == ("größe", gaps, ["0", f"{gaps} ({gaps:.1f}%)", "0"])


def test_the_file_stands_alone_keeps_labels_as_text_and_holds_no_rows(page):
    assert not {"script", "b", "i", "u", "em", "iframe"} & {tag for tag, _ in page.tags}
    targets = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert all(link.startswith("data:") or link in targets for link in links)
    assert "url(" not in page.source
    assert BEST in page.pictures["ranking"][0]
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
    lines = {row[0]: row[1:] for row in page.rows["missing"][2:]}
    assert len(lines) == 60
    assert number(lines["<u>1"][1]) == rows(60, 600)["größe"].isna().sum()


def test_a_latent_node_is_drawn_but_is_not_a_missing_column(tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((80, 14)) < rng.choice([0.2, 0.8], (80, 1))).add_prefix("q")
    network = bbn.Network([("class", name) for name in data], latent={"class": 2})
    page = written(bbn.compare({"classes": quick_fit(network, data, draws=20)}), tmp_path)
    assert {"class", "latent"} <= set(page.pictures["model-1"][0])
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
    graph, predictive = page.pictures["model-1"]
    assert {"student_t", "poisson", "own gamma"} <= set(graph)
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
