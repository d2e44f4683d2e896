"""Exports give the agent's own actions, in TensorFlow alone, LiteRT and ONNX.

A few agents go through every format. Each of the others must act with no op that those
lack. `benchmarks/learning/exports_test.py` takes them all through every format.
"""

import functools
import json
import pickle

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

from sestet import agents, training, utils
from sestet.training import experiment
from sestet.training.deployment import litert, metadata, onnx_graph
from sestet.training.policies import scores
from sestet.training.policies.saved_policy import SavedPolicy
from sestet.training.policies.signatures import named
from sestet.utils import SestetError
from tests.training import fakes

BATCH_SIZES = (1, 32)


def box(*shape, dtype=np.float32):
    return spaces.Box(-3, 3, shape, dtype)


MASKED = spaces.Dict(action_mask=spaces.MultiBinary(4), x=box(3))
CHOICE = spaces.Discrete(4, start=-1)
IMAGE = spaces.Box(0, 255, (3, 12, 12), np.uint8)
NESTED = spaces.Dict(
    action_mask=spaces.Dict(keys=spaces.Box(0, 1, (9,), bool)),
    camera=IMAGE,
    parts=spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.MultiDiscrete([2, 3]),
            box(),
            box(2, dtype=np.int16),
            box(2, dtype=np.float16),
            box(2, dtype=np.float64),
        ]
    ),
)
MIXED = spaces.Dict(
    keys=spaces.MultiDiscrete([4, 2, 3]),
    raw_bytes=spaces.Box(0, 200, (2,), np.uint8),
    rest=spaces.Tuple(
        [
            spaces.MultiBinary(2),
            box(dtype=np.float64),
            spaces.Box(-1, 1, (4,), np.int32),
        ]
    ),
)

# The spaces and settings of each agent. One that is not listed fails the tests.
CASES = {
    "A2C": (spaces.Box(0, 255, (2, 12, 12, 3), np.uint8), box(2), {}),
    "AlphaZero": (MASKED, CHOICE, {}),
    "C51": (MASKED, CHOICE, {"recurrent": True}),
    "DQN": (MASKED, CHOICE, {}),
    "HIDIO": (box(3), box(2), {}),
    "IMPALA": (MASKED, CHOICE, {}),
    "MPO": (box(3), spaces.Tuple([box(1), CHOICE]), {}),
    "PPO": (NESTED, MIXED, {"recurrent": True, "distribution": "beta"}),
    "SAC": (box(3, dtype=np.float64), box(2, dtype=np.float64), {}),
    "SARSA": (box(3), box(2), {}),
    "TD3": (box(3), box(2), {}),
    "VMPO": (box(3), box(2), {}),
    **dict.fromkeys(("BC", "CQL", "CrossQ", "IQL", "TQC"), (box(3), box(2), {})),
    **dict.fromkeys(
        ("LinUCB", "LinearThompson", "NeuralLinear", "PQN", "QRDQN"),
        (MASKED, CHOICE, {}),
    ),
}
BY_VALUES = {"C51", "CQL", "DQN", "PQN", "QRDQN"}
BY_VALUES |= {"LinUCB", "LinearThompson", "NeuralLinear"}

_WITHOUT_SESTET = """
import gc, pathlib, pickle, sys
gc.disable()
absent = "sestet sonnet tensorflow_probability gin gymnasium jax keras pandas scipy"
sys.modules.update(dict.fromkeys(absent.split()))
import tensorflow as tf

def arrays(nest):
    return tf.nest.map_structure(lambda leaf: leaf.numpy(), nest)

folder, results = pathlib.Path(sys.argv[1]), {}
for (name, size), steps in pickle.loads((folder / "inputs").read_bytes()).items():
    if size == 1:
        policy = tf.saved_model.load(str(folder / name))
    state, result = policy.initial_state(size), {"step": []}
    if size > 1:
        result["sample"] = policy.sample(steps[0], state, [3, 4])[0]
        result["sample_int"] = policy.sample(steps[0], state, 7)[0]
    if hasattr(policy, "act"):
        result["act"] = policy.act(steps[0])
    for observation in steps:
        action, state = policy.step(observation, state)
        result["step"].append(action)
    results[name, size] = arrays(result)
(folder / "outputs").write_bytes(pickle.dumps(results))
"""


def observations(space, size, generator):
    def draw(spec):
        shape, dtype = (size, *spec.shape), spec.dtype.as_numpy_dtype
        if spec.dtype.is_floating:
            return generator.uniform(spec.minimum, spec.maximum, shape).astype(dtype)
        low, high = np.int64(spec.minimum), np.int64(spec.maximum)
        return generator.integers(low, high, shape, endpoint=True).astype(dtype)

    batch = tf.nest.map_structure(draw, utils.spec_from_space(space))
    if space is MASKED:
        batch["action_mask"][np.arange(size), generator.integers(0, 4, size)] = 1
    if space is NESTED:
        batch["action_mask"]["keys"][:, [1, 4, 8]] = True
    return batch


def shaken(agent):
    """As after training: statistics have moved, and no two networks agree."""
    generator = np.random.default_rng(0)
    for variable in agent.variables:
        if variable.dtype.is_floating and variable.shape.rank:
            noise = generator.normal(0, 0.2, variable.shape)
            variable.assign_add(np.abs(noise) if "variance" in variable.name else noise)
    return agent


def ops_in(function):
    graph = function.get_concrete_function().graph.as_graph_def()
    inner = (node for x in graph.library.function for node in x.node_def)
    return {node.op for node in (*graph.node, *inner)}


class ExportTest(fakes.QuickCase):
    CONVERTED = ("BC", "C51", "HIDIO", "LinUCB", "PPO", "PQN")

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        generator = np.random.default_rng(0)
        cls.agents, cls.inputs, cls.expected, cls.policies = {}, {}, {}, {}
        for name, agent_class in experiment.built_in_agents().items():
            observation_space, action_space, settings = CASES[name]
            agent = cls.agents[name] = shaken(
                agent_class(
                    observation_space, action_space, hidden_sizes=(8,), **settings
                )
            )
            cls.policies[name] = SavedPolicy(agent)
            if name in cls.CONVERTED:
                cls.policies[name].save(cls.shared / name)
            for size in BATCH_SIZES if name in cls.CONVERTED else (32,):
                steps = [
                    observations(observation_space, size, generator) for _ in "abc"
                ]
                state, actions = agent.initial_state(size), []
                for observation in steps:
                    action, _, state = agent.act(observation, state, 0, greedy=True)
                    actions.append(action)
                cls.inputs[name, size], cls.expected[name, size] = steps, actions

    @classmethod
    @functools.cache
    def loaded(cls, name):
        return tf.saved_model.load(str(cls.shared / name))

    def assertSameActions(self, expected, got, case):
        tf.nest.assert_same_structure(expected, got)
        for a, b in zip(tf.nest.flatten(expected), tf.nest.flatten(got), strict=True):
            self.assertEqual(a.dtype, b.dtype, case)
            self.assertAllClose(a, b, atol=1e-4, msg=str(case))

    def assertServes(self, name, call):
        """`call(signature, **inputs)` gives the agent's actions, step after step."""
        for size in BATCH_SIZES:
            state = {}
            if name in ("C51", "HIDIO", "PPO"):
                state = call("initial_state", batch_size=np.array(size, np.int32))
            for observation, action in zip(
                self.inputs[name, size], self.expected[name, size], strict=True
            ):
                inputs = named("observation", observation) | state
                outputs = call("serving_default", **inputs)
                state = {key: outputs.pop("next_" + key) for key in state}
                self.assertSameActions(named("action", action), outputs, (name, size))

    def test_the_other_agents_act_with_the_ops_of_those_that_are_converted(self):
        steps = {name: x.functions["step"] for name, x in self.policies.items()}
        known = set().union(*(ops_in(steps[name]) for name in self.CONVERTED))
        more = {name: ops_in(x) - known for name, x in steps.items()}
        self.assertEqual({name: x for name, x in more.items() if x}, {})
        for name in [x for x in self.agents if x not in self.CONVERTED]:
            agent, functions = self.agents[name], self.policies[name].functions
            seen, state = self.inputs[name, 32], agent.initial_state(32)
            actions = [functions["act"](x) for x in seen]
            self.assertSameActions(self.expected[name, 32], actions, name)
            self.assertSameActions(
                agent.serve(seen[0], state, [3, 4], False)[0],
                functions["sample"](seen[0], state, [3, 4])[0],
                name,
            )

    def test_every_agent_scores_discrete_actions_and_takes_the_best(self):
        seen = observations(MASKED, 64, np.random.default_rng(1))
        allowed, seen = (
            seen["action_mask"] == 1,
            tf.nest.map_structure(tf.constant, seen),
        )
        for name, agent_class in experiment.built_in_agents().items():
            agent = self.agents[name]
            if CASES[name][1] is not CHOICE:
                self.assertNotIn("scores", self.policies[name].functions)
                if name in ("SARSA", "TD3"):  # They take no discrete actions.
                    continue
                agent = shaken(agent_class(MASKED, CHOICE, hidden_sizes=(8,)))
            state = agent.initial_state(64)
            found = scores.function_for(agent, log_prob=object())(seen, state).numpy()
            self.assertAllEqual(found > -np.inf, allowed, name)
            greedy = agent.serve(seen, state, 0)[0]
            self.assertAllEqual(np.argmax(found, 1) - 1, greedy, name)
            if name in BY_VALUES:
                expected = agent.action_values(seen, state, greedy)
                self.assertAllClose(found.max(1), expected, atol=1e-5, msg=name)
            else:
                self.assertAllClose(np.exp(found).sum(1), [1] * 64, msg=name)

    def test_in_a_process_that_has_only_tensorflow(self):
        inputs = {k: x for k, x in self.inputs.items() if k[0] in self.CONVERTED}
        (self.shared / "inputs").write_bytes(pickle.dumps(inputs))
        with fakes.Process("-c", _WITHOUT_SESTET, self.shared) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)
        outputs = pickle.loads((self.shared / "outputs").read_bytes())
        self.assertCountEqual(outputs, inputs)
        for case, result in outputs.items():
            (name, size), expected = case, self.expected[case]
            self.assertSameActions(expected, result["step"], case)
            self.assertEqual("act" in result, name not in ("C51", "HIDIO", "PPO"))
            if "act" in result:
                self.assertSameActions(expected[0], result["act"], case)
            agent, first = self.agents[name], self.inputs[case][0]
            for key, seed in (("sample", [3, 4]), ("sample_int", 7))[
                : 2 * (size == 32)
            ]:
                sample = agent.serve(first, agent.initial_state(size), seed, False)[0]
                self.assertSameActions(sample, result[key], case)

    def test_litert_gives_the_same_actions(self):
        for name in self.CONVERTED:
            path = self.folder / f"{name}.tflite"
            path.write_bytes(litert.convert(self.loaded(name)))
            # This interpreter has the built-in ops and no others.
            interpreter = Interpreter(str(path))
            runners = {
                key: interpreter.get_signature_runner(key)
                for key in interpreter.get_signature_list()
            }
            self.assertServes(name, lambda key, r=runners, **inputs: r[key](**inputs))

    def test_onnx_gives_the_same_actions(self):
        for name in self.CONVERTED:
            description = metadata._interface(self.loaded(name))
            model = onnx_graph.convert(self.loaded(name), description)
            session = onnxruntime.InferenceSession(model)
            own = json.loads(session.get_modelmeta().custom_metadata_map["sestet"])
            for tensors, leaves in (
                (session.get_inputs(), own["inputs"]),
                (session.get_outputs(), own["outputs"]),
            ):
                self.assertEqual(
                    {x.name: x.shape for x in tensors},
                    {key: ["batch", *x["shape"]] for key, x in leaves.items()},
                )

            def call(key, own=own, session=session, **inputs):
                if key == "initial_state":
                    size = int(inputs["batch_size"])
                    return {
                        k: np.full([size, *x["shape"]], x["initial"], x["dtype"])
                        for k, x in own["inputs"].items()
                        if "initial" in x
                    }
                names = list(own["outputs"])
                return dict(zip(names, session.run(names, inputs), strict=True))

            self.assertServes(name, call)

    def test_signatures_run_in_a_session_as_tensorflow_serving_runs_them(self):
        for name in ("C51", "PPO"):
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                graph = tf.compat.v1.saved_model.load(
                    session, ["serve"], str(self.shared / name)
                )

                def call(key, graph=graph, session=session, **inputs):
                    signature = graph.signature_def[key]
                    if key == "initial_state":
                        inputs["batch_size"] = [1] * inputs["batch_size"]
                    return session.run(
                        {k: info.name for k, info in signature.outputs.items()},
                        {signature.inputs[k].name: v for k, v in inputs.items()},
                    )

                self.assertServes(name, call)

        signature = graph.signature_def["serving_default"]
        self.assertEqual(signature.method_name, "tensorflow/serving/predict")
        self.assertContainsSubset(
            ["observation_camera", "observation_parts_0", "state_core_0"],
            signature.inputs,
        )
        # Requests in row format need one batch axis, and "_bytes" would mean base64.
        for key, info in (*signature.inputs.items(), *signature.outputs.items()):
            self.assertEqual(info.tensor_shape.dim[0].size, -1, key)
            self.assertRegex(key, r"^[a-z0-9_]+(?<!_bytes)$")
        for function in graph.graph_def.library.function:
            for node in function.node_def:
                self.assertNotRegex(node.op, "PyFunc|Xla")

    def test_an_empty_mask_is_an_error(self):
        policy = self.loaded("LinUCB")
        observation = {"action_mask": np.int8([[0] * 4]), "x": np.float32([[0] * 3])}
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "allows no action"):
            policy.act(observation)

    def test_an_export_holds_no_critic_and_no_optimiser(self):
        self.policies["SAC"].save(self.folder)
        policy = tf.saved_model.load(str(self.folder))
        sizes = sorted(int(tf.size(weight)) for weight in policy.weights)
        # The normaliser's epsilon, mean and variance, and the actor's two layers.
        self.assertEqual(sizes, [1, 3, 3, 4, 8, 3 * 8, 8 * 4])


class RefusalsTest(fakes.QuickCase):
    def test_litert_refuses_a_timestamp(self):
        agent = agents.PPO(utils.Spec([1], tf.float64), CHOICE, hidden_sizes=(8,))
        agent.trunk.update(np.float64([[1.7e9], [1.7e9 + 1]]))
        with self.assertRaisesRegex(SestetError, r"no built-in op for Sub.*f64"):
            training.export(agent, self.folder / "policy.tflite")

    def test_only_an_earlier_export_is_replaced(self):
        agent, notes = fakes.Scripted(box(1), CHOICE), self.folder / "notes.txt"
        notes.write_text("Not a model.")
        for path, format in (
            (self.folder, "savedmodel"),
            (notes, "litert"),
            (notes, "onnx"),
        ):
            with self.assertRaisesRegex(
                SestetError, "exists and is not such an export"
            ):
                training.export(agent, path, format)
        self.assertEqual(fakes.contents(self.folder), {notes: b"Not a model."})
        training.export(agent, self.folder / "policy")
        training.export(fakes.Scripted(box(1), CHOICE, [2]), self.folder / "policy")
        policy = tf.saved_model.load(str(self.folder / "policy"))
        self.assertAllEqual(policy.act([[0.0]]), [2])

    def test_a_format_names_an_op_that_it_lacks(self):
        class Exotic(fakes.Scripted):
            def act(self, observation, state, seed, greedy=False):
                return tf.math.bessel_i0e(observation), (), state

        agent = Exotic(box(2), box(2))
        for format in ("litert", "onnx"):
            with self.assertRaisesRegex(SestetError, "no (built-in )?op for BesselI0e"):
                training.export(agent, self.folder / "policy", format)
        self.assertEmpty(list(self.folder.iterdir()))

    def test_the_suffix_chooses_litert(self):
        agent = fakes.Scripted(box(1), CHOICE)
        training.export(agent, self.folder / "policy.tflite")
        self.assertEqual((self.folder / "policy.tflite").read_bytes()[4:8], b"TFL3")
        with self.assertRaisesRegex(SestetError, "an agent or a run directory"):
            training.export(tf.Module(), self.folder / "policy")
