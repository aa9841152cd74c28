"""JAX libraries as their users call them. XLA decides what becomes a CUDA graph."""

import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax
import jax.numpy as jnp
from harness import Running, SetUp, main

# With the cache, every run has the same tuned kernels, and so can give the same bytes.
jax.config.update("jax_compilation_cache_dir", os.path.join(tempfile.gettempdir(), "jax-cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def iterate(function: Callable[[Any], Any], state: Any, result: Callable[[Any], Any]) -> Running:
    box = [state]

    def step() -> None:
        box[0] = function(box[0])

    return Running(step, lambda: jax.block_until_ready(box[0]), lambda: result(box[0]))


def oscillators() -> Running:
    import diffrax

    def slope(t: Any, y: Any, damping: Any) -> Any:
        return jnp.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])

    def solve(y: Any, damping: Any) -> Any:
        controller = diffrax.PIDController(rtol=1e-5, atol=1e-5)
        return diffrax.diffeqsolve(
            diffrax.ODETerm(slope), diffrax.Tsit5(), 0, 1, 0.05, y, damping, stepsize_controller=controller
        ).ys[-1]

    dampings = jnp.linspace(0.5, 2, 1024)
    return iterate(jax.jit(lambda y: jax.vmap(solve)(y, dampings)), jnp.ones((1024, 2)), lambda y: y)


def sampler() -> Running:
    import numpyro
    import numpyro.distributions as dist

    groups = jax.random.randint(jax.random.key(0), (1000,), 0, 50)
    seen = jax.random.normal(jax.random.key(1), (1000,)) + jnp.sin(groups)

    def model() -> None:
        spread, noise = numpyro.sample("spread", dist.HalfNormal(1)), numpyro.sample("noise", dist.HalfNormal(1))
        effects = numpyro.sample("effects", dist.Normal(0, spread).expand([50]))
        numpyro.sample("seen", dist.Normal(effects[groups], noise), obs=seen)

    nuts = numpyro.infer.NUTS(model, step_size=0.01, max_tree_depth=4)
    state = nuts.init(jax.random.key(2), 0, model_args=(), model_kwargs={})
    return iterate(jax.jit(lambda s: nuts.sample(s, (), {})), state, lambda s: s.z["effects"])


def robots(scene: str, worlds: int) -> SetUp:
    def set_up() -> Running:
        import mujoco
        from mujoco import mjx

        model = mujoco.MjModel.from_xml_path(str(pathlib.Path(mjx.__file__).parent / "test_data" / scene))
        m, d = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
        batch = jax.vmap(lambda push: d.replace(qvel=d.qvel + push))(jnp.linspace(0, 0.1, worlds))
        return iterate(jax.jit(jax.vmap(lambda d: mjx.step(m, d))), batch, lambda d: d.qpos)

    return set_up


if __name__ == "__main__":
    main({"jax_diffrax": oscillators, "jax_numpyro": sampler, "jax_humanoid": robots("humanoid/humanoid.xml", 256)})
