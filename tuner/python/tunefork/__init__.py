"""Turns a PyTorch model into a graph file and a script. `tune` holds this package, and runs `importer.main`."""
