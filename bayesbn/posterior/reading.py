"""Reading a network file of any format."""

from bayesbn.errors import BayesBNError, FileError
from bayesbn.files import PathLike, decode, read_bytes
from bayesbn.io.networks.bif import parse_bif
from bayesbn.io.networks.declarations import Parsed
from bayesbn.io.networks.elements import parse_xml
from bayesbn.io.networks.formats import format_of
from bayesbn.io.networks.net import parse_net
from bayesbn.io.networks.xdsl import parse_xdsl
from bayesbn.io.networks.xmlbif import parse_xmlbif
from bayesbn.posterior.model import Model

_FORMATS = "BIF, XMLBIF, GeNIe's XDSL or Hugin's NET"


def read_network(path: PathLike) -> Model:
    """Read a discrete network and its tables from a BIF, XMLBIF, XDSL or NET file.

    Parameters
    ----------
    path
        The file, which may be gzipped. Its content decides the format. Rows of probabilities are
        rescaled if rounding keeps them from summing to 1.

    Returns
    -------
    Model
        The known parameters, as one chain of one draw. Its ``network`` is nominal and
        saturated, with all states declared.
    """
    raw = read_bytes(path)
    try:
        return Model(*_parse(raw, path))
    except BayesBNError as error:
        raise type(error)(f"{path}: {error}") from None


def read_bif(path: PathLike) -> Model:
    """Read a BIF or XMLBIF file, as `read_network` does.

    Parameters
    ----------
    path
        The file, which may be gzipped.
    """
    return read_network(path)


def _parse(raw: bytes, path: PathLike) -> Parsed:
    if not raw.strip():
        raise FileError("The file is empty.")
    match format_of(raw, path):
        case "BIF":
            return parse_bif(decode(raw, path))
        case "NET":
            return parse_net(decode(raw, path))
        case "XML" | "XMLBIF" | "XDSL":
            root = parse_xml(raw)
            if root.tag not in ("bif", "smile"):
                raise FileError(
                    f"This XML is neither XMLBIF nor XDSL: its root is <{root.tag}>. "
                    f"Save the network as {_FORMATS}."
                )
            return parse_xmlbif(root) if root.tag == "bif" else parse_xdsl(root)
        case "DNE" | "NETA" as name:
            raise FileError(
                f"This is a Netica ({name}) file, which cannot be read. Save it as {_FORMATS}; "
                "GeNIe opens DNE files and saves them as XDSL."
            )
    raise FileError(
        f"This is not a network in {_FORMATS}. A saved fit opens with load(), and dagitty or DOT "
        "text goes to Network()."
    )
