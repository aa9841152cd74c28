"""NVIDIA Warp's own examples, and MuJoCo Warp, at their default settings."""

import importlib
import os
import pathlib
from collections.abc import Callable
from typing import Any

import warp as wp
from harness import Running, SetUp, main

NO_GRAPH = os.environ.get("NO_GRAPH") == "1"


def example(module: str, state: Callable[[Any], Any], **options: object) -> SetUp:
    def set_up() -> Running:
        wp.init()
        wp.ScopedTimer.enabled = False
        it = importlib.import_module(f"warp.examples.{module}").Example(**options)
        if NO_GRAPH:
            it.use_cuda_graph = False
        return Running(it.step, wp.synchronize, lambda: state(it).numpy())

    return set_up


def robots(scene: str, worlds: int) -> SetUp:
    def set_up() -> Running:
        import mujoco
        import mujoco_warp

        model = mujoco.MjModel.from_xml_path(str(pathlib.Path(mujoco_warp.__file__).parent / "test_data" / scene))
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        m, d = mujoco_warp.put_model(model), mujoco_warp.put_data(model, data, nworld=worlds, nconmax=64, njmax=256)
        mujoco_warp.step(m, d)
        if NO_GRAPH:
            return Running(lambda: mujoco_warp.step(m, d), wp.synchronize, d.qpos.numpy)
        with wp.ScopedCapture() as capture:
            mujoco_warp.step(m, d)

        # The graph names the model's and the data's arrays, so the step keeps those alive.
        def step(alive: object = (m, d)) -> None:
            wp.capture_launch(capture.graph)

        return Running(step, wp.synchronize, d.qpos.numpy)

    return set_up


if __name__ == "__main__":
    main(
        {
            "warp_fluid": example("core.example_fluid", lambda it: it.u0),
            "warp_wave": example("core.example_wave", lambda it: it.sim_grid0, stage_path=None),
            "warp_shallow_water": example(
                "fem.example_shallow_water", lambda it: it.state_field.dof_values, quiet=True
            ),
            "mujoco_humanoid": robots("humanoid/humanoid.xml", 256),
        }
    )
