from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_even_late_or_for_types():
    packages = "sarto", "server_app", "strategies", "client_app", "sarto_core"
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # it raises for a circle
