"""Reading XML safely."""

from typing import Any

from bayesbn.deferred import etree
from bayesbn.errors import FileError

type Element = Any

XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


def parse_xml(raw: bytes) -> Element:
    """Give the root, with the names of tags and attributes in lower case and tags unqualified."""
    # Nothing outside the file is opened. huge_tree admits a table of over 10 MB, and leaves
    # libxml2's bound on the growth of entities in force.
    parser = etree.XMLParser(
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        huge_tree=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(raw.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise FileError(f"This XML cannot be read: {error.msg}.") from None
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2].lower()
        for name, value in element.items():
            if not name.startswith("{"):
                element.set(name.lower(), value)
    return root


def text_of(element: Element) -> str:
    """Give an element's text, without the space around it unless that is marked to stay."""
    text = "".join(element.itertext())
    return text if element.get(XML_SPACE) == "preserve" else text.strip()


def only(element: Element, tag: str) -> Element:
    """Give the one child that has a tag."""
    found = element.findall(tag)
    if len(found) != 1:
        raise FileError(
            f"Line {element.sourceline}: <{element.tag}> needs one <{tag}>, but has {len(found)}."
        )
    return found[0]
