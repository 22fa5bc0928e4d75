"""XMLBIF, XDSL and NET files, against tables worked out here, pgmpy and pyAgrum."""

import contextlib
import gzip
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbn as bbn
from bayesbn.io.networks.formats import is_network_file
from bayesbn.io.networks.writing import write_xmlbif

# The parents of c are not in the order declared, and differ in size, so a wrong axis shows.
STATES = {"a": ("no", "sí"), "b": ("p", "q", "r"), "c": ("off", "on"), "d": ("x", "y")}
PARENTS = {"a": (), "b": (), "c": ("b", "a"), "d": ("a", "b")}
TABLES = {
    "a": [0.25, 0.75],
    "b": [1 / 3] * 3,
    "c": [0.1, 0.9, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6, 0.55, 0.45, 1, 0],
    "d": [1, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 0],
}
XMLBIF = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE BIF [<!ELEMENT BIF (NETWORK)*> <!ENTITY yes "sí">]>
<BIF VERSION="0.3" xmlns="urn:example"><NETWORK><NAME>n</NAME>
<VARIABLE TYPE="nature"><NAME> a </NAME><OUTCOME>no</OUTCOME><OUTCOME>&yes;</OUTCOME></VARIABLE>
<variable><name>b</name><outcome>p</outcome><outcome>q</outcome><outcome>r</outcome></variable>
<VARIABLE><NAME>c</NAME><OUTCOME>off</OUTCOME><OUTCOME><![CDATA[on]]></OUTCOME></VARIABLE>
<VARIABLE><NAME>d</NAME><PROPERTY/><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME></VARIABLE>
<DEFINITION><FOR>c</FOR><GIVEN>b</GIVEN><GIVEN>a</GIVEN>
<TABLE>.1 .9 .2 .8 <!-- 1 2 --> .3 .7 .4 .6 .55 .45 1 0</TABLE></DEFINITION>
<DEFINITION><FOR>a</FOR><TABLE>0.25 7.5e-1</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.333 0.333 0.333</TABLE></DEFINITION>
<DEFINITION><FOR>d</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN><TABLE>1 0 1 0 0 1 0 1 1 0 1 0</TABLE>
</DEFINITION></NETWORK></BIF>"""
XDSL = """<?xml version="1.0" encoding="UTF-8"?>
<smile version="1.0" id="n"><nodes><!-- a comment -->
<cpt id="a"><state id="no"/><state id="sí"/><probabilities>0.25 7.5e-1</probabilities></cpt>
<cpt id="b"><state id="p"/><state id="q"/><state id="r"/><property id="k">v</property>
<probabilities>0.333 0.333 0.333</probabilities></cpt>
<cpt id="c"><state id="off"/><state id="on"/><parents>b a</parents>
<probabilities>.1 .9 .2 .8 .3 .7 .4 .6 .55 .45 1 0</probabilities></cpt>
<deterministic id="d"><state id="x"/><state id="y"/><parents>a b</parents>
<resultingstates>x x y y x x</resultingstates></deterministic></nodes>
<extensions><genie app="GeNIe 4"><node id="a"><name>Other</name></node></genie></extensions>
</smile>"""
NET = r"""% node z { }
net { node_size = (80 40); HR_Desc = "potential (z) { 50% }; \"so\""; }
node a { label = "a; states = (1 2)"; states = ("no" % "maybe"
  "sí"); }
discrete node b { states = (p q r); }
potential (c | b % the first
  a) { model_nodes = (); model_data = (if (a == "no", 1, 0));
  data = (((.1 .9) (.2 .8)) % b=p (1 2); "
          ((.3 .7) (.4 .6)) ((.55 .45) (1 0))); experience = (9 9 9 9 9 9); }
node c{states=("off""on");}
node d { states = ("x" "y"); }
potential (a |) { data = (0.25 7.5e-1); }
potential (b) { data = (0.333 0.333 0.333); }
potential (d|a b) { data = (1 0 1 0 0 1 0 1 1 0 1 0); }
"""
TEXTS = {"n.xml": XMLBIF, "n.xdsl": XDSL, "n.net": NET}


@pytest.fixture
def read(tmp_path):
    def read(content, name="n"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        assert is_network_file(path)
        return bbn.read_network(path)

    return read


def assert_is_the_network(model):
    assert dict(model.network.nominal) == STATES
    assert dict(model.network.parents) == PARENTS
    for name, table in TABLES.items():
        np.testing.assert_allclose(model.table(name)["mean"], table, rtol=1e-14)


@pytest.mark.parametrize("name", TEXTS)
def test_every_format_whatever_the_files_name(read, name):
    text = TEXTS[name]
    assert_is_the_network(read(text, name))
    assert_is_the_network(read("\n" + text.replace("\n", "\r"), "n.bif"))
    assert_is_the_network(read(text.replace("\n", "\r\n").encode("utf-8-sig"), "n.txt"))
    assert_is_the_network(read(text.replace("UTF-8", "UTF-16").encode("utf-16")))
    assert_is_the_network(read(gzip.compress(text.encode()), f"{name.upper()}.GZ"))


@pytest.mark.parametrize(
    ("encoding", "label"), [("ISO-8859-1", "Ã©"), ("windows-1251", "да"), ("Shift_JIS", "はい")]
)
def test_xml_is_read_in_the_encoding_that_it_declares(read, encoding, label):
    raw = XDSL.replace("UTF-8", encoding).replace("sí", label).encode(encoding)
    assert read(raw).network.nominal["a"] == ("no", label)


def test_net_class_and_states_without_labels(read):
    model = read(r"""class c { inputs = ();
        node i { states = ("" ""); subtype = interval; state_values = (0 10 infinity); }
        node n { subtype = number; states = ("" ""); state_values = (1 2.5); }
        node t { subtype = boolean; states = ("" ""); }
        node s { states = ("(0, 5]; 9% {" "5\" \\"); }
        potential (i) { data = (1 0); } potential (n) { data = (1 0); }
        potential (t) { data = (1 0); } potential (s) { data = (1 0); } }""")
    assert dict(model.network.nominal) == {
        "i": ("0 - 10", "10 - infinity"),
        "n": ("1", "2.5"),
        "t": ("false", "true"),
        "s": ("(0, 5]; 9% {", '5" \\'),
    }


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".55 .45", ".5 .4", r"Line \d+: The row for \('r', 'no'\) of node 'c' is 0.5, 0.4"),
        (".55 .45", "1.5 -.5", "must not be negative"),
        (".55 .45", ".55", r"Line \d+: node 'c' needs 12 probabilities"),
        (".55 .45", ".55 half", "'half', which is not a number"),
        (".55 .45", "nan nan", "needs 12 probabilities"),
        ("sí", "no", "states of 'a' list 'no' twice"),
    ],
)
def test_every_format_has_the_same_checks(read, name, old, new, message):
    with pytest.raises(bbn.BayesBNError, match=f"{name}: .*{message}"):
        read(TEXTS[name].replace(old, new), name)


def xdsl_with(node):
    return XDSL.replace("</nodes>", f"{node}</nodes>")


REFUSED = [
    (XMLBIF.replace('"nature"', '"decision"'), "Line 4: node 'a' is of type 'decision'"),
    (XMLBIF.replace("<GIVEN>b", "<GIVEN>B"), "no variable 'B'. Did you mean 'b'"),
    (XMLBIF.replace("<GIVEN>b", "<GIVEN>a"), "a parent twice"),
    (XMLBIF.replace("<FOR>b</FOR>", "<FOR>b</FOR><GIVEN>c</GIVEN>"), "cycle"),
    (XMLBIF.replace("<FOR>b", "<FOR>a"), "'a' has two tables"),
    (XMLBIF.replace("<name>b", "<name>a"), "'a' is declared twice"),
    (XMLBIF.replace("<FOR>b</FOR>", ""), "needs one <for>"),
    (XMLBIF.replace("</BIF>", "<NETWORK/></BIF>"), "needs one <network>, but has 2"),
    (XMLBIF.replace("DEFINITION", "PROBABILITY"), "Save it as XMLBIF 0.3"),
    (XMLBIF[:-20], "XML cannot be read: .* line 13"),
    ("<html/>", "neither XMLBIF nor XDSL"),
    *(
        (xdsl_with(f'<{kind} id="z"/>'), f"node 'z' is of type '{kind}'")
        for kind in ("noisymax", "noisyadder", "equation", "decision", "utility")
    ),
    (XDSL.replace("</nodes>", '</nodes><dynamic><cpt id="a"/></dynamic>'), "'a' .* 'dynamic'"),
    (XDSL.replace("x x y y", "x x y z"), "'d' has no state 'z'"),
    (XDSL.replace("x x y y", "x x y"), "needs 6 resulting states"),
    *(
        (f"{NET}{kind} z {{ }}", f"Line 15: node 'z' is of type '{kind}'")
        for kind in ("continuous node", "decision", "utility", "discrete function")
    ),
    ("class k { instance z : other (a = b; c = d) { } }", "node 'z' is of type 'instance'"),
    ("class k { } class m { }", "more than one network"),
    (NET.replace("  data = (((", "  other = ((("), "'c' is of type 'expression'"),
    (NET.replace("data = (0.25 7.5e-1);", ""), "'a' has no probabilities"),
    (NET.replace("(d|a b)", "(d a|b)"), "must be of one node"),
    (NET.replace("(p q r);", '(p q r) label = "";'), "'b' needs a list"),
    (NET + "node z { states = (u v); }", "'z' has no table"),
    (NET[:-3], "not valid NET at line 14"),
    ("variable z { type continuous; }", "node 'z' is of type 'continuous'"),
    ("// ~->[DNET-1]->~\nbnet n { };", r"Netica \(DNE\).* BIF, XMLBIF, .*XDSL .*NET"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_cannot_be_read_is_refused_by_name(read, text, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        read(text)


def test_table_past_the_limit_is_refused_before_it_is_built(read):
    names = [f"p{i}" for i in range(30)]
    text = "".join(f"node {n} {{states=(a b);}} potential ({n}) {{data=(1 0);}}" for n in names)
    with pytest.raises(bbn.LimitError, match="the table of 'y'"):
        read(f"{text} node y {{states=(a b);}} potential (y|{' '.join(names)}) {{data=(1 0);}}")


def test_xml_opens_no_other_file_and_cannot_swell(read, tmp_path):
    (label := tmp_path / "label.txt").write_text("elsewhere")
    (dtd := tmp_path / "n.dtd").write_text('<!ENTITY yes "elsewhere">')
    inner = '[<!ELEMENT BIF (NETWORK)*> <!ENTITY yes "sí">]'
    tenfold = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(7))
    for doctype in (
        f'[<!ENTITY yes SYSTEM "{label.as_uri()}">]',
        f'[<!ENTITY % outer SYSTEM "{dtd.as_uri()}"> %outer;]',
        f'SYSTEM "{dtd.as_uri()}"',
        f'[<!ENTITY e0 "ha">{tenfold}<!ENTITY yes "&e7;">]',
    ):
        with pytest.raises(bbn.FileError, match=r"XML cannot be read: .*[Ee]ntity"):
            read(XMLBIF.replace(inner, doctype))
    assert_is_the_network(read(XMLBIF.replace(inner, 'SYSTEM "absent.dtd"').replace("&yes;", "sí")))


@pytest.mark.parametrize("name", ["n.bif", *TEXTS])
def test_empty_file_says_so(read, name):
    with pytest.raises(bbn.FileError, match="The file is empty"):
        read("\n", name)


def test_a_fit_or_a_table_is_no_network_file(tmp_path):
    (tmp_path / "fit.net").write_bytes(
        (Path(__file__).parents[1] / "saved/format_1.nc").read_bytes()
    )
    (tmp_path / "rows.csv").write_text("node,class\n1,2\n")
    for path in tmp_path.iterdir():
        assert not is_network_file(path)
        with pytest.raises(bbn.FileError, match="not a network in BIF"):
            bbn.read_network(path)


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=200)
@given(st.integers(0, 999), st.integers(0, 12), st.text('{}()<>=:;|"%/ \n01.a', max_size=3))
def test_any_damage_gives_a_model_or_our_error(read, name, start, length, replacement):
    text = TEXTS[name]
    start %= len(text)
    with contextlib.suppress(bbn.BayesBNError):
        model = read(text[:start] + replacement + text[start + length :], name)
        assert model.query(model.network.names[-1]).draws.sum() == pytest.approx(1)


def test_files_that_pgmpy_and_pyagrum_write(tmp_path):
    import pyagrum as gum
    from pgmpy.readwrite import NETWriter, XDSLWriter, XMLBIFReader, XMLBIFWriter

    gum.initRandom(1)
    theirs = gum.fastBN("a{u|v|w}->c{k|l|m}<-b{p|q}; d{r|s|t|z}->c->e{x|y}; a->e")
    for suffix in ("bifxml", "net", "xdsl"):
        gum.saveBN(theirs, str(tmp_path / f"gum.{suffix}"))
    with pytest.raises(bbn.FileError, match=r"pyAgrum wrote .* parents reversed"):
        bbn.read_network(tmp_path / "gum.xdsl")
    other = XMLBIFReader(tmp_path / "gum.bifxml").get_model()
    for node in other:
        other.nodes[node].clear()  # pgmpy would copy these properties into NET without quotes
    for writer, suffix in ((XMLBIFWriter, "xml"), (NETWriter, "net"), (XDSLWriter, "xdsl")):
        writer(other).write(str(tmp_path / f"pgmpy.{suffix}"))
    for name in ("gum.bifxml", "gum.net", "pgmpy.xml", "pgmpy.net", "pgmpy.xdsl"):
        model = bbn.read_network(tmp_path / name)
        for b, d in product("pq", "rstz"):
            evidence = {"b": b, "d": d, "e": "x"}
            np.testing.assert_allclose(
                model.query("a", evidence).draws.to_numpy().ravel(),
                gum.getPosterior(theirs, target="a", evs=evidence).tolist(),
                # pgmpy rounds a NET file to four places.
                atol=1e-3 if name == "pgmpy.net" else 1e-5,
            )


def random_model(states):
    a, b, c = states
    network = bbn.Network([a, b, (b, c), (a, c)], nominal=states, interactions="saturated")
    rng, sizes = np.random.default_rng(0), [len(own) for own in states.values()]
    tables = [rng.dirichlet(np.ones(n)) for n in sizes[:2]]
    tables.append(rng.dirichlet(np.ones(sizes[2]), (sizes[1], sizes[0])))
    given = {name: {"table": table} for name, table in zip(states, tables, strict=True)}
    return bbn.known(network, given), [table.reshape(-1, table.shape[-1]) for table in tables]


LABELS = {
    "blood pressure": ["(0, 5]", ">=7.5"],
    "a|b: [größe]": ["<script>", 'say "R&D"', "Asy/Patch"],
    "日本": ["01", "1", "]]>", "≥65"],
}


@pytest.mark.parametrize("states", [LABELS, {" a": "xy", "a": "xy", "b  \r\nc ": "xy"}])
def test_xmlbif_keeps_labels_and_precision(states, tmp_path):
    model, tables = random_model({name: list(own) for name, own in states.items()})
    model.to_xmlbif(tmp_path / "n.xml.gz")
    again = bbn.read_network(tmp_path / "n.xml.gz")
    assert again.network == model.network
    for name, table in zip(states, tables, strict=True):
        np.testing.assert_allclose(again.table(name)["mean"], table.ravel(), rtol=1e-14)


def test_pgmpy_and_pyagrum_read_our_xmlbif(tmp_path):
    import pyagrum as gum
    from pgmpy.readwrite import XMLBIFReader

    (model, tables), path = random_model(LABELS), tmp_path / "n.bifxml"
    write_xmlbif(path, model.schema, tables)
    pgmpy, agrum = XMLBIFReader(path).get_model().get_cpds("日本"), gum.loadBN(str(path))
    a, b, c = LABELS
    assert pgmpy.state_names == LABELS
    for row, (of_b, of_a) in zip(tables[2], product(LABELS[b], LABELS[a]), strict=True):
        assert [pgmpy.get_value(**{a: of_a, b: of_b, c: s}) for s in LABELS[c]] == row.tolist()
        np.testing.assert_allclose(agrum.cpt(c)[{a: of_a, b: of_b}], row, atol=1e-7)


def test_what_is_written_matches_the_suffix(tmp_path):
    model, _ = random_model(LABELS)
    with pytest.raises(bbn.ModelError, match="to_xmlbif"):
        model.to_bif(tmp_path / "n.bif")
    for name in ("n.xdsl", "n.net.gz"):
        with pytest.raises(bbn.FileError, match="only BIF and XMLBIF"):
            model.to_bif(tmp_path / name)
    with pytest.raises(bbn.ModelError, match="control character"):
        random_model({"a\x01": [0, 1], "b": [0, 1], "c": [0, 1]})[0].to_bif(tmp_path / "n.xml")
    assert not list(tmp_path.iterdir())
    for name in ("n.xml", "n.XMLBIF", "n.bifxml"):
        model.to_bif(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(b"<?xml")
        assert bbn.read_bif(tmp_path / name).network == model.network
