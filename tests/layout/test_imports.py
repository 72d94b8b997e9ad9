from graphlib import TopologicalSorter

import grimp

PACKAGES = [
    f"esnfed_{name}" for name in ("core", "protocols", "server", "client", "deploy", "simulations", "cli")
]


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for typing count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("esnfed_core.errors") < order.index("esnfed_cli.main")
