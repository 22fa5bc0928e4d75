"""A hidden Markov model in NumPyro, with its states enumerated. Saves draws; prints CPU seconds.

Run by `sequences.py`, in a Python that has numpyro and funsor.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS


def model(signs):
    start = numpyro.sample("start", dist.Dirichlet(jnp.ones(2)))
    moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    chances = numpyro.sample("chances", dist.Uniform(0, jnp.ones(2)).to_event(1))
    tables = jnp.stack([jnp.stack([start, start]), moves])

    def step(state, now):
        later, sign = now
        with numpyro.plate("people", signs.shape[0], dim=-1):
            law = dist.Categorical(tables[later][state])
            state = numpyro.sample("state", law, infer={"enumerate": "parallel"})
            numpyro.sample("sign", dist.Bernoulli(chances[state]), obs=sign)
        return state, None

    later = jnp.arange(signs.shape[1]).clip(max=1)
    scan(step, jnp.zeros(signs.shape[0], int), (later, signs.T))


def main(path, draws_path):
    signs, began = jnp.asarray(np.load(path)), time.process_time()
    sampler = MCMC(NUTS(model), num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)
    sampler.run(jax.random.key(0), signs)
    found = {name: np.asarray(own) for name, own in sampler.get_samples(True).items()}
    seconds = time.process_time() - began
    # The states are put in order, so that a chain which labels them the other way costs nothing.
    flip = found["chances"][..., 0] > found["chances"][..., 1]
    stays = np.stack([found["moves"][..., 0, 0], found["moves"][..., 1, 1]], axis=-1)
    pairs = [found["start"], stays, found["chances"]]
    np.save(
        draws_path, np.concatenate([np.where(flip[..., None], p[..., ::-1], p) for p in pairs], -1)
    )
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
