"""Makes each use of torch.vmap in a graph one call, which stays with PyTorch. What is round it can then be tuned.
Version 4 of transformers makes its masks so."""

import operator
from typing import Any

from torch.fx import Graph, GraphModule, Node

from tunefork.segments import name_of


def _fold(module: GraphModule, nodes: list[Node]) -> None:
    inside, body = set(nodes), Graph()
    inputs = list(dict.fromkeys(it for node in nodes for it in node.all_input_nodes if it not in inside))
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    copies = {node: body.placeholder(f"input_{i}") for i, node in enumerate(inputs)}
    for node in nodes:
        copies[node] = body.node_copy(node, copies.get)
    body.output(tuple(map(copies.get, outputs)))
    forward = GraphModule(module, body).forward

    def vmap(*arguments: Any) -> Any:
        return forward(*arguments)

    with module.graph.inserting_before(nodes[0]):
        call = module.graph.call_function(vmap, tuple(inputs))
        call.meta = nodes[0].meta | {"example_value": [it.meta.get("example_value") for it in outputs]}
        for i, node in enumerate(outputs):
            node.replace_all_uses_with(module.graph.call_function(operator.getitem, (call, i)), propagate_meta=True)
    for node in reversed(nodes):
        module.graph.erase_node(node)
    module.recompile()


def fold_vmaps(module: GraphModule) -> None:
    depth = 0
    nodes: list[Node] = []
    for node in list(module.graph.nodes):
        name = name_of(node) if node.op == "call_function" else ""
        if nodes or name in ("lazy_load_decompositions", "_vmap_increment_nesting"):
            nodes.append(node)
        depth += (name == "_vmap_increment_nesting") - (name == "_vmap_decrement_nesting")
        if name == "_vmap_decrement_nesting" and not depth:
            _fold(module, nodes)
            nodes = []
