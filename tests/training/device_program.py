"""Trains on the second of two logical CPUs, and prints where things were."""

import json
import sys
import warnings

import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(
    cpu, [tf.config.LogicalDeviceConfiguration()] * 2
)

from sestet import agents, envs, networks, training, utils  # noqa: E402
from sestet.utils.distribute import devices  # noqa: E402
from tests.training import fakes  # noqa: E402

SPECS = fakes.Walk.observation_spec, fakes.Walk.action_spec


def places(*holders):
    found = [x for holder in holders for x in holder.variables]
    return sorted({devices.short_name(x.device) for x in found})


def main(run_dir):
    found = {"default": places(agents.A2C(*SPECS))}
    with tf.device("CPU:1"):
        found["scope"] = places(agents.A2C(*SPECS))
        found["setting"] = places(agents.A2C(*SPECS, device="cpu"))
        critic = networks.MLP([4])
        critic(tf.zeros([1, 4]))
    found["own weights"] = places(agents.A2C(*SPECS, critic=critic))
    try:
        agents.A2C(*SPECS, critic=critic, device="CPU:0")
    except utils.SestetError as error:
        found["both"] = str(error)

    env = envs.load(fakes.Counter, 2)
    replay = agents.ReplaySettings(capacity=50, batch_size=4, warmup_steps=8)
    agent = agents.DQN(
        env.observation_spec, env.action_spec, replay=replay, device="CPU:1"
    )
    with tf.device("CPU:0"), warnings.catch_warnings(record=True) as caught:
        trainer = training.Trainer(agent, env, progress=False, eval_every=0)
    found["warning"] = str(caught[-1].message)
    trainer.run(20)
    found["host"] = places(agent, trainer._runner.state["learning"])
    found["updates"] = int(agent.data_request.optimizers[0].count)

    words = ["train", "tests.training.fakes:Summing", "tests.training.fakes:Walk"]
    words += ["--run_dir", run_dir, "--num_envs=2"]
    found["first"] = fakes.sestet(*words, "--steps=1", "--device=CPU:1").err
    found["resumed"] = fakes.sestet(*words, "--steps=1", "--eager").err
    print("Found:", json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
