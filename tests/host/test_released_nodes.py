"""Workflows that were saved with release 0.1.0 must keep working. The editor stores widget values by position."""

import numpy as np
import pytest
from released import cases
from released.cases import DATA, load_json

NODES, WORKFLOWS = load_json("nodes"), load_json("workflows")


@pytest.mark.parametrize("node_id", NODES)
def test_node_keeps_its_inputs_widget_order_and_outputs(host, node_id):
    actual, expected = cases.describe_node(host.call(f"object_info/{node_id}")[node_id]), NODES[node_id]
    widgets = actual["widgets"][: len(expected["widgets"])]
    assert [widget[:2] for widget in widgets] == [widget[:2] for widget in expected["widgets"]]
    for (name, _, options), (_, _, expected_options) in zip(widgets, expected["widgets"], strict=True):
        assert set(expected_options) <= set(options), name
    assert expected["sockets"].items() <= actual["sockets"].items()
    assert set(actual["required"]) <= set(expected["required"])
    assert actual["outputs"][: len(expected["outputs"])] == expected["outputs"]


# reconstruction_svd needs another project's weights; the test above covers its nodes.
@pytest.mark.filterwarnings("ignore:.*stays on the server")
@pytest.mark.parametrize("name", sorted(WORKFLOWS.keys() - {"reconstruction_svd"}))
def test_workflow_runs(run_graph, name):
    file_name = {"hdr": "bracket.h5", "simulation": "camera.mp4"}.get(name, "run.h5")
    paths = run_graph(WORKFLOWS[name], uploads={"1.file": DATA / file_name})
    (images,) = (cases.read_images(path) for path in paths if path.suffix in (".mp4", ".exr"))
    # The comparison stacks two results.
    assert images.shape[1:] == (cases.HEIGHT * (2 if name == "comparison" else 1), cases.WIDTH, 3)
    luma, reference = images[-1, : cases.HEIGHT].mean(-1), cases.read_images(DATA / "camera.mp4").mean(-1)
    assert max(np.corrcoef(luma.ravel(), frame.ravel())[0, 1] for frame in reference) > 0.6
