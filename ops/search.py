"""Tree search with Gumbel noise and sequential halving (Danihelka et al., 2022)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_count, check_range, op
from sestet.ops.primitives import best, keep, size
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

_MOST_SIMULATIONS = 2**14
_MASKED = -1e9
_VISIT_OFFSET = 50.0

Evaluate = Callable[[Nest], tuple[TensorLike, TensorLike, TensorLike]]
Step = Callable[[Nest, tf.Tensor, tf.Tensor], tuple[Nest, TensorLike, TensorLike]]


class SearchOutput(NamedTuple):
    """What `gumbel_search` finds for B roots with A actions. It has no gradient.

    Attributes:
        action: [B] int32, the action to take.
        weights: [B, A], the improved policy, to train the logits toward.
        visits: [B, A] int32, the simulations that began with each action.
        q_values: [B, A], their mean return; for an action with none, the root's value.
    """

    action: tf.Tensor
    weights: tf.Tensor
    visits: tf.Tensor
    q_values: tf.Tensor


@op
def gumbel_search(
    seed: seeds.Seed,
    state: Nest,
    evaluate: Evaluate,
    step: Step,
    num_simulations: int = 32,
    *,
    max_actions: int = 16,
    gumbel_scale: TensorLike = 1.0,
    gumbel: TensorLike = None,
    value_scale: float = 0.1,
    stochastic: bool = False,
) -> SearchOutput:
    """Searches from each of B states, in float32, and returns an improved policy.

    Args:
        seed: Seeds the noise at the root, and gives the seeds that `step` gets.
        state: The roots: any nest of tensors [B, ...].
        evaluate: `logits, value, mask = evaluate(state)`: a prior [B, A], the value [B]
            for the player to move, and the allowed actions [B, A] or None.
        step: `state, reward, discount = step(state, action, seed)`. The reward [B] is
            the mover's. The discount [B] is negative where the turn passes to an
            opponent, and 0 where the episode ends. No step is taken past an end.
        num_simulations: The number of simulations. Each calls `evaluate` once.
        max_actions: The maximum number of actions that are tried at the root.
        gumbel_scale: A factor on the noise: 1 samples, and 0 takes the best action.
        gumbel: Noise [B, A] to use in place of draws from the seed.
        value_scale: How strongly the returns outweigh the prior.
        stochastic: Whether `step` is random. Every visit to an action then resamples
            its outcome, which calls `step` at each depth of each simulation.
    """
    count = check_count("num_simulations", num_simulations)
    check_range("num_simulations", count, 1, _MOST_SIMULATIONS)
    check_range("gumbel_scale", gumbel_scale, 0)
    check_range("value_scale", value_scale, 0)
    state = nests.stop_gradient(tf.nest.map_structure(tf.convert_to_tensor, state))
    root, allowed = _evaluate(evaluate, state)
    most = min(check_count("max_actions", max_actions), allowed.shape[1])

    noise_seed, step_seed = seeds.split_seed(seed)
    if gumbel is None:
        uniform = seeds.random_uniform(noise_seed, nests.shape_of(allowed))
        gumbel = -tf.math.log(-tf.math.log(uniform))
    _, gumbel, scale = check(
        logits=(root.log_prior, "B A"),
        gumbel=(gumbel, "setting: B A"),
        gumbel_scale=(gumbel_scale, "setting:"),
    )
    tried = tf.minimum(tf.reduce_sum(tf.cast(allowed, tf.int32), 1), most)
    by_actions = [_halving(max(n, 1), count) for n in range(most + 1)]
    schedules = np.array(by_actions, np.float32)
    noisy = keep(allowed, root.log_prior + scale * gumbel, -math.inf)
    search = _Search(root, noisy, evaluate, step, value_scale, stochastic)

    def simulate(i: tf.Tensor, tree: _Tree) -> tuple[tf.Tensor, _Tree]:
        due = tf.gather(tf.gather(schedules.T, i), tried)
        return i + 1, search.simulate(tree, i + 1, due, seeds.fold_seed(step_seed, i))

    start = tf.constant(0), search.new_tree(count + 1)
    _, tree = tf.while_loop(lambda i, _: i < count, simulate, start, None, 1)
    return nests.stop_gradient(search.conclude(tree))


def _halving(actions: int, simulations: int) -> list[int]:
    """Sequential halving: the visit count that each simulation's action must have."""
    phases = max(math.ceil(math.log2(actions)), 1)
    due: list[int] = []
    visits = 0
    while len(due) < simulations:
        for _ in range(max(simulations // (phases * actions), 1)):
            due += [visits] * actions
            visits += 1
        actions = max(actions // 2, min(actions, 2))
    return due[:simulations]


class _Node(NamedTuple):
    """A state, with its log-prior and value from `evaluate`."""

    state: Nest
    log_prior: tf.Tensor
    value: tf.Tensor


class _Outcome(NamedTuple):
    """The results of `step`."""

    state: Nest
    reward: tf.Tensor
    discount: tf.Tensor


class _Tree(NamedTuple):
    """B trees of N nodes. Each tensor is [N, B, ...]; simulation n fills index n.

    A node's id is n * B + b. Its `reward`, `discount`, `visits` and `q` are those of
    the action that leads to it. A root has no visits, so the id 0 stands for no child.
    """

    nodes: _Node
    children: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    visits: tf.Tensor
    q: tf.Tensor


class _Path(NamedTuple):
    """The nodes [N, B] that a simulation has passed, and their returns so far.

    A node's return will be `rewards + weight * v`, for the value v at the path's end.
    The backup is therefore one elementwise op, with no loop up the tree.
    """

    passed: tf.Tensor
    rewards: tf.Tensor
    weight: tf.Tensor

    def extend(self, at: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor) -> "_Path":
        weight = tf.where(at, 1.0, self.weight)
        rewards = self.rewards + weight * reward
        return _Path(self.passed | at, rewards, weight * discount)


class _Choices(NamedTuple):
    """The actions' statistics [B, A] at one node of each tree.

    `bonus` is the scaled Q-value that is added to an action's logit.
    """

    children: tf.Tensor
    log_prior: tf.Tensor
    visits: tf.Tensor
    q: tf.Tensor
    bonus: tf.Tensor


class _Walk(NamedTuple):
    """A descent of B trees. Where it has stopped, `action` at `node` is expanded."""

    depth: tf.Tensor
    goes_on: tf.Tensor
    node: tf.Tensor
    action: tf.Tensor
    child: tf.Tensor
    path: _Path
    outcome: Any


def _unpack(name: str, results: Any, expected: str) -> Any:
    if not isinstance(results, tuple | list) or len(results) != 3:
        raise SestetError(f"{name}: expected it to return ({expected}).")
    return results


def _floats(*tensors: tf.Tensor) -> list[tf.Tensor]:
    return [tf.stop_gradient(tf.cast(x, tf.float32)) for x in tensors]


def _evaluate(evaluate: Evaluate, state: Nest) -> tuple[_Node, tf.Tensor]:
    logits, value, mask = _unpack("evaluate", evaluate(state), "logits, value, mask")
    logits, value, allowed = check(
        logits=(logits, "B A"),
        value=(value, "setting: B"),
        mask=(tf.ones_like(logits) if mask is None else mask, "flag: B A"),
    )
    if logits.shape[1] is None:
        raise SestetError("logits: the number of actions must be known when tracing.")
    for path, leaf in nests.flatten_with_paths(state):
        if not leaf.shape[:1].is_compatible_with(value.shape):
            raise SestetError(
                f"{nests.path_name('state', path)}: expected a first axis of "
                f"{value.shape[0]}, as the value has, got shape {leaf.shape}."
            )
    logits, value = _floats(logits, value)
    logits = keep(allowed, tf.maximum(logits, _MASKED / 2), _MASKED)
    return _Node(state, tf.nn.log_softmax(logits), value), allowed


def _like(value: Nest, example: Nest) -> Nest:
    """`value` with the containers and static shapes of `example`, as a loop needs."""
    pairs = zip(tf.nest.flatten(value), tf.nest.flatten(example), strict=True)
    return tf.nest.pack_sequence_as(
        example, [tf.ensure_shape(x, like.shape) for x, like in pairs]
    )


def _read(table: Nest, ids: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda x: tf.gather(x, ids), nests.merge_time(table))


def _write(table: Nest, row: Any, values: Nest) -> Nest:
    return tf.nest.map_structure(
        lambda x, new: tf.tensor_scatter_nd_update(x, [[row]], new[None]), table, values
    )


def _same(a: Nest, b: Nest) -> tf.Tensor:
    """[B]: where two batches of states are equal."""
    pairs = zip(tf.nest.flatten(a), tf.nest.flatten(b), strict=True)
    equal = [tf.reduce_all(tf.equal(x, y), tf.range(1, tf.rank(x))) for x, y in pairs]
    return tf.reduce_all(equal, 0)


class _Search:
    """The steps of one `gumbel_search`, and the arguments that stay fixed in it."""

    def __init__(
        self,
        root: _Node,
        noisy_logits: tf.Tensor,
        evaluate: Evaluate,
        step: Step,
        value_scale: float,
        stochastic: bool,
    ) -> None:
        self._root, self._noisy_logits = root, noisy_logits
        self._evaluate, self._model_step = evaluate, step
        self._value_scale, self._stochastic = value_scale, stochastic
        self._size = size(root.value, 0)
        self._roots = tf.ensure_shape(tf.range(self._size), root.value.shape)

    def new_tree(self, rows: int) -> _Tree:
        nodes = tf.nest.map_structure(
            lambda x: tf.broadcast_to(x, [rows, *nests.shape_of(x)]), self._root
        )
        zeros = tf.zeros_like(nodes.value)
        return _Tree(nodes, tf.zeros_like(nodes.log_prior, tf.int32), *[zeros] * 4)

    def _step(self, tree: _Tree, node: Any, action: Any, seed: tf.Tensor) -> _Outcome:
        before = _like(_read(tree.nodes.state, node), self._root.state)
        results = self._model_step(before, action, seed)
        state, reward, discount = _unpack("step", results, "state, reward, discount")
        nests.assert_same_structure(before, state, "the state from step")
        _, reward, discount = check(
            value=(self._root.value, "B"),
            reward=(reward, "setting: B"),
            discount=(discount, "setting: B"),
        )
        state = nests.stop_gradient(_like(state, before))
        return _Outcome(state, *_floats(reward, discount))

    def _choices(self, tree: _Tree, node: tf.Tensor) -> _Choices:
        tables = tree.children, tree.nodes.log_prior, tree.nodes.value
        children, log_prior, value = _read(tables, node)
        visits, q = _read((tree.visits, tree.q), children)
        total = tf.reduce_sum(visits, 1, keepdims=True)
        share = keep(visits > 0, tf.maximum(tf.exp(log_prior), 1e-30))
        share /= tf.maximum(tf.reduce_sum(share, 1, keepdims=True), 1e-30)
        seen = tf.reduce_sum(share * q, 1, keepdims=True)
        q = tf.where(visits > 0, q, (value[:, None] + total * seen) / (1 + total))
        above = q - tf.reduce_min(q, 1, keepdims=True)
        spread = tf.maximum(tf.reduce_max(above, 1, keepdims=True), 1e-8)
        trust = _VISIT_OFFSET + tf.reduce_max(visits, 1, keepdims=True)
        bonus = trust * self._value_scale * (above / spread)
        return _Choices(children, log_prior, visits, q, bonus)

    def _root_scores(self, choices: _Choices, due: tf.Tensor) -> tf.Tensor:
        """The scores of root actions with exactly `due` [B] visits; else -inf."""
        is_due = tf.equal(choices.visits, due[:, None])
        return keep(is_due, self._noisy_logits + choices.bonus, -math.inf)

    def _at(self, tree: _Tree, node: tf.Tensor) -> tf.Tensor:
        """[N, B] bool: true at the given node of each tree."""
        return tf.equal(tf.range(tree.q.shape[0])[:, None], node // self._size)

    def _descend(self, tree: _Tree, due: tf.Tensor, seed: tf.Tensor) -> _Walk:
        """Descends each tree to an untried action, an episode end or a new outcome."""
        count = tree.children.shape[2]

        def deeper(walk: _Walk) -> list[_Walk]:
            choices = self._choices(tree, walk.node)
            total = tf.reduce_sum(choices.visits, 1, keepdims=True)
            wanted = tf.nn.softmax(choices.log_prior + choices.bonus)
            lag = wanted - choices.visits / (1 + total)
            scores = tf.where(walk.depth > 0, lag, self._root_scores(choices, due))
            action = tf.where(walk.goes_on, best(scores), walk.action)
            child = tf.reduce_max(choices.children * tf.one_hot(action, count, 1, 0), 1)
            goes_on, outcome = walk.goes_on & (child > 0), walk.outcome
            if self._stochastic:
                draw = seeds.fold_seed(seed, walk.depth)
                drawn = self._step(tree, walk.node, action, draw)
                outcome = nests.select(walk.goes_on, drawn, outcome)
                goes_on &= _same(outcome.state, _read(tree.nodes.state, child))
                _, reward, discount = outcome
            else:
                reward, discount = _read((tree.reward, tree.discount), child)
            goes_on &= tf.not_equal(discount, 0.0)
            path = walk.path.extend(
                self._at(tree, child) & goes_on,
                keep(goes_on, reward),
                keep(goes_on, discount, 1.0),
            )
            node = tf.where(goes_on, child, walk.node)
            after = _Walk(walk.depth + 1, goes_on, node, action, child, path, outcome)
            return [_like(after, walk)]

        zeros, none = tf.zeros_like(tree.q), tf.zeros_like(self._roots)
        path = _Path(tf.zeros_like(zeros, tf.bool), zeros, zeros)
        root = self._root
        outcome = (
            _Outcome(root.state, root.value, root.value) if self._stochastic else ()
        )
        everyone = tf.ones_like(none, tf.bool)
        walk = _Walk(tf.constant(0), everyone, self._roots, none, none, path, outcome)
        return tf.while_loop(lambda x: tf.reduce_any(x.goes_on), deeper, [walk])[0]

    def simulate(
        self, tree: _Tree, row: tf.Tensor, due: tf.Tensor, seed: tf.Tensor
    ) -> _Tree:
        """Descends, evaluates one more state and backs its value up.

        The state becomes a node only if its action had no child yet.
        """
        walk = self._descend(tree, due, seed)
        state, reward, discount = walk.outcome or self._step(
            tree, walk.node, walk.action, seed
        )
        new = _evaluate(self._evaluate, state)[0]
        leaf = tf.where(walk.child > 0, walk.child, row * self._size + self._roots)
        path = walk.path.extend(self._at(tree, leaf), reward, discount)
        value = keep(tf.not_equal(discount, 0.0), new.value)
        visits = tree.visits + tf.cast(path.passed, tf.float32)
        error = path.rewards + path.weight * value - tree.q
        q = tf.where(path.passed, tree.q + error / visits, tree.q)
        edge = tf.stack([walk.node // self._size, self._roots, walk.action], 1)
        children = tf.tensor_scatter_nd_update(tree.children, edge, leaf)
        nodes, rewards, discounts = _write(
            (tree.nodes, tree.reward, tree.discount), row, (new, reward, discount)
        )
        return _like(_Tree(nodes, children, rewards, discounts, visits, q), tree)

    def conclude(self, tree: _Tree) -> SearchOutput:
        choices = self._choices(tree, self._roots)
        action = best(self._root_scores(choices, tf.reduce_max(choices.visits, 1)))
        weights = tf.nn.softmax(choices.log_prior + choices.bonus)
        return SearchOutput(
            action, weights, tf.cast(choices.visits, tf.int32), choices.q
        )
