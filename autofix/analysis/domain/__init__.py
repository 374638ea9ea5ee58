"""The abstract values, the namespaces that hold them, and the graph that autograd would build."""
