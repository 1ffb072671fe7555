"""shardfeed run fashion-mnist -- python examples/frameworks/with_jax.py"""

import jax
import jax.numpy as jnp

import shardfeed


@jax.jit
@jax.value_and_grad
def loss_and_gradient(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    scores = jax.nn.log_softmax(batch["image"].reshape(-1, 28 * 28) @ weights)
    return -jnp.take_along_axis(scores, batch["label"][:, None], axis=1).mean()


weights = jnp.zeros((28 * 28, 10))
# With drop_last every batch has one shape, so the step is compiled once.
options = {"shuffle": True, "drop_last": True, "transforms": {"image": shardfeed.Normalize()}}
for batch in shardfeed.Loader(batch_size=64, format="jax", **options):
    loss, gradient = loss_and_gradient(weights, batch)
    weights -= 0.1 * gradient
print("loss", float(loss))
