"""The JDL of gLite's WMS and of CREAM."""

from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.parser import parse_file
from pilotage_jdl.dialects.glite_job import read_parts
from pilotage_jdl.source import Source
from pilotage_jdl.workflow import Node, Options, Workflow


def read(source: Source, options: Options) -> Workflow:
    top = Attributes(source, parse_file(source))
    kind = top.choice("Type", {"job": "job", "dag": "dag", "collection": "collection"})
    if kind in ("dag", "collection") or (not kind and "Nodes" in top):
        from pilotage_jdl.dialects.glite_nodes import read_nodes

        nodes = read_nodes(top, options)
    else:
        nodes = (Node(read_parts(top), at=top.at),)
    workflow = Workflow(nodes, top.text("JobName"), top.text("VirtualOrganisation") or None)
    top.finish()
    return workflow
