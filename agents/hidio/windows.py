"""Finding HIDIO's skills in replayed windows, which may start anywhere.

The extras of each transition hold its "skill", and its "step" within that skill, from
0.
"""

from typing import NamedTuple

import tensorflow as tf

from sestet import utils
from sestet.utils import Nest, Seed, Transition, nests


class Start(NamedTuple):
    """The time step at which a skill starts, for each window.

    Attributes:
        row: [B] int32, the time index.
        weight: [B], the number of starts that it was drawn from.
        new_episode: [B] bool: whether an episode ended earlier in the window.
    """

    row: tf.Tensor
    weight: tf.Tensor
    new_episode: tf.Tensor


def draw_start(batch: Transition, skill_length: int, seed: Seed) -> Start:
    """Draws a skill's start from the first `skill_length` time steps of each window.

    Those steps always contain a start, and every start falls among them in equally many
    windows. With `Start.weight`, all skills therefore count equally, including those
    that an episode's end cuts short.
    """
    starts = tf.cast(tf.equal(batch.extras["step"][:skill_length], 0), tf.float32)
    noise = utils.random_uniform(seed, nests.shape_of(starts))
    row = tf.argmax(starts * noise, 0, tf.int32)
    earlier = tf.range(skill_length)[:, None] < row
    new_episode = tf.reduce_any(batch.done[:skill_length] & earlier, 0)
    return Start(row, tf.reduce_sum(starts, 0), new_episode)


def skill_transitions(
    batch: Transition, start: tf.Tensor, count: int, skill_length: int, discount: float
) -> tuple[Transition, tf.Tensor]:
    """Folds each of `count` skills, from time indices `start` [B], into a transition.

    Returns:
        Transitions [count, B] whose action is the skill and whose reward is the
        discounted sum over its steps; and `discount` to the power of the number of
        those steps.
    """
    offsets = tf.range(skill_length)[:, None]
    powers = tf.constant([discount**n for n in range(skill_length + 1)], tf.float32)
    firsts, lengths, rewards = [], [], []
    for _ in range(count):
        reward, done = nests.take_rows((batch.reward, batch.done), start + offsets)
        length = tf.reduce_min(tf.where(done, offsets + 1, skill_length), 0)
        terms = tf.where(offsets < length, reward * powers[:-1, None], 0.0)
        firsts.append(start)
        lengths.append(length)
        rewards.append(tf.reduce_sum(terms, 0))
        start += length
    first, length = tf.stack(firsts), tf.stack(lengths)
    observation, skill = nests.take_rows(
        (batch.observation, batch.extras["skill"]), first
    )
    end = nests.take_rows(
        (batch.terminated, batch.truncated, batch.next_observation), first + length - 1
    )
    transitions = Transition(observation, skill, tf.stack(rewards), *end)
    return transitions, tf.gather(powers, length)


def following_skills(batch: Transition, skill_length: int) -> Nest:
    """The skill and step that go with each transition's `next_observation`.

    Where an episode or the window ends, no next skill is known, and the skill stays.
    """
    skill = batch.extras["skill"]
    later = tf.concat([skill[1:], skill[-1:]], 0)
    return {
        "skill": nests.select(batch.done, skill, later),
        "step": (batch.extras["step"] + 1) % skill_length,
    }
