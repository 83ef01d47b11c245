"""The conformance statement and the configuration reference, held to the code."""

import re
from pathlib import Path
from unittest.mock import Mock

import pytest
from pydicom.uid import UID
from pynetdicom import AE

from node import config, pulling, sender
from node.couriers import CLASSES_OF
from node.stand_in import LOOPBACK, free_port
from node.web.paths import ROOT
from node.web.routes import dicomweb_routes
from tests.programs import Node

HOME = Path(__file__).parents[1]


def table(heading):
    section = (
        (HOME / "docs/conformance.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    )
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return rows[1:]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node"), free_port()).running() as node:
        yield node


def negotiate(node, contexts):
    ae = AE("PACS")
    for context in contexts:
        ae.add_requested_context(*context)
    association = ae.associate(LOOPBACK, node.port, ae_title="HILUM")
    association.release()
    return association


def test_the_sop_classes_are_those_that_the_node_takes_and_uses(node):
    rows = table("Network services")
    assert [UID(uid).name for _, uid, *_ in rows] == [name for name, *_ in rows]
    association = negotiate(node, [(uid,) for _, uid, *_ in rows])
    accepted = {context.abstract_syntax for context in association.accepted_contexts}
    assert accepted == {uid for _, uid, _, scp in rows if scp == "yes"}
    sent = {uid for classes in CLASSES_OF.values() for uid in classes}
    used = {sender.VERIFICATION, pulling.FIND, pulling.MOVE, *sent}
    assert used == {uid for _, uid, scu, _ in rows if scu == "yes"}
    stated = dict(table("Associations"))
    assert stated["Largest PDU received"] == str(association.acceptor.maximum_length)
    assert association.acceptor.implementation_class_uid.startswith(
        stated["Implementation class UID"].split()[-1]
    )
    default = config.NodeSettings.model_fields["max_associations"].default
    assert stated["Associations accepted at once, by default"] == str(default)


def test_the_transfer_syntaxes_are_chosen_in_the_order_stated(node):
    rows = table("Transfer syntaxes")
    uids = [uid for _, uid, _ in rows]
    assert [UID(uid).name for uid in uids] == [name for name, *_ in rows]
    ct = "1.2.840.10008.5.1.4.1.1.2"
    association = negotiate(node, [(ct, uids[start:][::-1]) for start in range(len(uids))])
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == uids
    assert [uid for _, uid, proposed in rows if proposed == "yes"] == sender.SYNTAXES


def test_the_web_services_are_those_stated():
    served = {
        (method, route.path.removeprefix(ROOT).replace("InstanceUID", "").lower())
        for route in dicomweb_routes(Mock(), Mock(), Mock())
        for method in (route.methods or {"GET"}) - {"HEAD"}
    }
    stated = {
        (m, path.strip("`")) for m, paths in table("Web services") for path in paths.split(", ")
    }
    assert served == stated


def test_every_key_of_the_configuration_is_documented():
    text = "".join((HOME / f"docs/{page}.md").read_text() for page in ("configuration", "routing"))
    keys = {key for each in config.TABLES.values() for key in each.model_fields}
    assert [key for key in keys if not re.search(rf"`{key}[`.]", text)] == []


def test_every_link_leads_somewhere():
    for page in (HOME / "README.md", *HOME.glob("docs/*.md"), *HOME.glob("pipelines/*/model/*.md")):
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, file, anchor)
