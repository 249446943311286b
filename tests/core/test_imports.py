"""The package's own imports, those inside functions and for annotations included."""

import graphlib

import grimp


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("rewarm", cache_dir=None)
    needs = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 400
