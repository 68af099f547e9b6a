"""A torch.compile backend. It needs nothing of gradharness."""


def backend(graph_module, example_inputs):
    """Drops the nodes whose results are not used, and with them each switch of the grad mode."""
    graph = graph_module.graph
    for node in reversed(list(graph.nodes)):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)
    graph_module.recompile()
    return graph_module.forward
