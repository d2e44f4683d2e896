"""Inputs for every op that rlax has too. Both libraries run them, so: NumPy only."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).with_name("rlax_reference.npz")

BATCH = 7
"""The size of the batch axis, and of no other axis."""

T, B, A, N = 5, BATCH, 3, 4


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of an op.

    Attributes:
        name: The op's public name.
        inputs: Its leading arguments, which are passed by position.
        settings: Keyword arguments that are not tensors.
        variant: What sets this case apart from the op's first one.
        batched: Whether rlax takes the batch axis itself.
        adapter: `adapter(library, *inputs, **settings)`, if not a plain call.
    """

    name: str
    inputs: dict[str, np.ndarray]
    settings: dict = dataclasses.field(default_factory=dict)
    variant: str = ""
    batched: bool = False
    adapter: Callable | None = None

    @property
    def label(self):
        return f"{self.name}_{self.variant}".rstrip("_")

    def call(self, library, inputs):
        ordered = [inputs[name] for name in self.inputs]
        if self.adapter:
            return self.adapter(library, *ordered, **self.settings)
        return getattr(library, self.name)(*ordered, **self.settings)

    def inputs_as(self, dtype):
        return {
            name: value.astype(dtype) if value.dtype.kind == "f" else value
            for name, value in self.inputs.items()
        }

    def but(self, variant, **changes):
        """A copy with some inputs replaced; other keywords become settings."""
        inputs = {name: changes.pop(name, value) for name, value in self.inputs.items()}
        settings = self.settings | changes
        return dataclasses.replace(
            self, variant=variant, inputs=inputs, settings=settings
        )


class Draws:
    """Random arrays, from the NumPy stream that never changes between versions."""

    def __init__(self, seed):
        self._state = np.random.RandomState(seed)

    def normal(self, *shape):
        return self._state.normal(size=shape).astype(np.float32)

    def uniform(self, *shape, low=0.1, high=0.95):
        return self._state.uniform(low, high, shape).astype(np.float32)

    def actions(self, *shape):
        return self._state.randint(A, size=shape).astype(np.int32)

    def discounts(self, *shape):
        """About one in five is 0."""
        return self.uniform(*shape, low=0.7) * (self.uniform(*shape) > 0.27)

    def probs(self, *shape):
        weights = self.uniform(*shape)
        return weights / weights.sum(-1, keepdims=True)


def _floats(values):
    return np.array(values, np.float32)


def _with_target_gradients(cases, flag="stop_target_gradients"):
    return [*cases, *(case.but("unstopped", **{flag: False}) for case in cases)]


def _value_learning(draw):
    step = {"r_t": draw.normal(B), "discount_t": draw.discounts(B)}
    start = {"q_tm1": draw.normal(B, A), "a_tm1": draw.actions(B), **step}
    q_t, tied = draw.normal(B, A), np.round(draw.uniform(B, A))
    q = Case("q_learning", start | {"q_t": q_t})
    double = Case(
        "double_q_learning",
        start | {"q_t_value": q_t, "q_t_selector": draw.normal(B, A)},
    )
    huber = Case("huber_loss", {"x": 2 * draw.normal(B)}, {"delta": 1.5})
    cases = [
        Case("td_learning", {"v_tm1": draw.normal(B), **step, "v_t": draw.normal(B)}),
        Case("sarsa", start | {"q_t": q_t, "a_t": draw.actions(B)}),
        Case("expected_sarsa", start | {"q_t": q_t, "probs_a_t": draw.probs(B, A)}),
        q,
        double,
    ]
    return [
        *_with_target_gradients(cases),
        q.but("ties", q_t=tied, stop_target_gradients=False),
        double.but("ties", q_t_selector=tied),
        double.but("masked", q_t_selector=np.where(tied, q_t, np.float32(-1e9))),
        huber,
        huber.but("corners", x=_floats([-1.5, 1.5, 0, 1e-4, 1e4, -2, 2])),
    ]


def _distributional(draw):
    atoms, other = _floats([-2, -0.5, 0, 2]), _floats([-3, -1, 0.5, 1, 2.5, 4])
    step = {"r_t": draw.normal(B), "discount_t": draw.discounts(B)}
    q_inputs = {
        "q_atoms_tm1": atoms,
        "q_logits_tm1": draw.normal(B, A, N),
        "a_tm1": draw.actions(B),
        **step,
        "q_atoms_t": other,
        "q_logits_t": draw.normal(B, A, 6),
    }
    q = Case("categorical_q_learning", q_inputs)
    quantile = Case(
        "quantile_q_learning",
        {
            "dist_q_tm1": draw.normal(B, N, A),
            "tau_q_tm1": _floats([0.125, 0.375, 0.625, 0.875]),
            "a_tm1": draw.actions(B),
            **step,
            "dist_q_t_selector": draw.normal(B, 6, A),
            "dist_q_t": draw.normal(B, 6, A),
        },
    )
    td_inputs = {
        "v_atoms_tm1": atoms,
        "v_logits_tm1": draw.normal(B, N),
        **step,
        "v_atoms_t": other,
        "v_logits_t": draw.normal(B, 6),
    }
    project = Case(
        "categorical_l2_project",
        {"z_p": 2 * draw.normal(B, 6), "probs": draw.probs(B, 6), "z_q": atoms},
    )
    double_inputs = q_inputs | {"q_t_selector": draw.normal(B, A)}
    cases = [
        Case("categorical_td_learning", td_inputs),
        q,
        Case("categorical_double_q_learning", double_inputs),
    ]
    zeros = np.zeros(B, np.float32)
    # rlax's gradient through the target is NaN unless every atom gets some mass.
    spread = {"r_t": 0.2 * draw.normal(B), "discount_t": draw.uniform(B, low=0.7)}
    return [
        *cases,
        *(
            case.but("unstopped", **spread, stop_target_gradients=False)
            for case in cases
        ),
        q.but("on_atoms", r_t=_floats([-9, -2, -0.5, 0, 1, 2, 9]), discount_t=zeros),
        project,
        project.but("on_atoms", z_p=_floats([-3, -2, -0.5, 0, 2, 3])),
        quantile,
        quantile.but("huber", huber_param=0.5),
        quantile.but("unstopped", stop_target_gradients=False),
        quantile.but(
            "exact", dist_q_tm1=0 * draw.normal(B, N, A), r_t=zeros, discount_t=zeros
        ),
    ]


def _advantages(library, r_t, discount_t, lambda_, values, **settings):
    if hasattr(library, "generalized_advantage_estimation"):
        return library.generalized_advantage_estimation(
            r_t, discount_t, lambda_, values[:-1], values[1:], **settings
        )
    return library.truncated_generalized_advantage_estimation(
        r_t, discount_t, lambda_, values, **settings
    )


def _multistep(draw):
    steps = {"r_t": draw.normal(T, B), "discount_t": draw.discounts(T, B)}
    v_t, lambdas = draw.normal(T, B), draw.uniform(T, B)
    discounted = Case("discounted_returns", steps | {"v_t": v_t})
    returns = Case("lambda_returns", steps | {"v_t": v_t, "lambda_": lambdas})
    n_step = Case(
        "n_step_bootstrapped_returns", steps | {"v_t": v_t}, {"n": 3, "lambda_t": 0.8}
    )
    trace = {
        "v_tm1": draw.normal(T, B),
        "v_t": v_t,
        **steps,
        "rho_tm1": draw.uniform(T, B, high=2.5),
        "lambda_": lambdas,
    }
    advantage = Case(
        "vtrace_td_error_and_advantage",
        trace,
        {"clip_rho_threshold": 1.5, "clip_pg_rho_threshold": 2.0},
    )
    retrace = Case(
        "retrace",
        {
            "q_tm1": draw.normal(T, B, A),
            "q_t": draw.normal(T, B, A),
            "a_tm1": draw.actions(T, B),
            "a_t": draw.actions(T, B),
            **steps,
            "pi_t": draw.probs(T, B, A),
            "mu_t": draw.uniform(T, B),
        },
        {"lambda_": 0.9},
    )
    cases = [
        discounted,
        returns,
        n_step,
        Case(
            "generalized_advantage_estimation",
            steps | {"lambda_": lambdas, "values": draw.normal(T + 1, B)},
            adapter=_advantages,
        ),
        Case("vtrace", trace),
        advantage,
        retrace,
    ]
    free = {"stop_target_gradients": False}
    return [
        *_with_target_gradients(cases),
        discounted.but("scalar_value", v_t=_floats(0.5), **free),
        returns.but("lambda_0", lambda_=_floats(0), **free),
        returns.but("lambda_1", lambda_=_floats(1), **free),
        returns.but("one_row", **{k: v[:1] for k, v in returns.inputs.items()}, **free),
        n_step.but("n_1", n=1, **free),
        n_step.but("n_beyond_window", n=9, **free),
        advantage.but(
            "ratios_at_limits",
            rho_tm1=np.round(trace["rho_tm1"]),
            clip_rho_threshold=1.0,
            **free,
        ),
        retrace.but("one_row", **{k: v[:1] for k, v in retrace.inputs.items()}),
        retrace.but("impossible_action", mu_t=np.round(draw.uniform(T, B))),
    ]


def _method_results(name):
    def call(library, logits, sample, other_logits, **settings):
        policy = getattr(library, name)(**settings)
        results = [policy.probs(logits), policy.entropy(logits)]
        if name != "greedy":
            results.append(policy.logprob(sample, logits))
        if name == "softmax":
            results.append(policy.kl(logits, other_logits))
        return results

    return call


def _policies(draw):
    logits, weights = draw.normal(B, A), draw.uniform(B)
    inputs = {"logits": logits, "sample": draw.actions(B), "q": draw.normal(B, A)}
    softmax, epsilon_greedy, greedy = (
        Case(name, inputs, settings, batched=True, adapter=_method_results(name))
        for name, settings in [
            ("softmax", {"temperature": 0.7}),
            ("epsilon_greedy", {"epsilon": 0.2}),
            ("greedy", {}),
        ]
    )
    adv_t, tied = draw.normal(B), np.round(draw.uniform(B, A))
    surrogate = Case(
        "clipped_surrogate_pg_loss",
        {"prob_ratios_t": draw.uniform(B, low=0.4, high=1.6), "adv_t": adv_t},
        {"epsilon": 0.25},
        batched=True,
    )
    losses = [
        Case(
            "policy_gradient_loss",
            {
                "logits_t": logits,
                "a_t": draw.actions(B),
                "adv_t": adv_t,
                "w_t": weights,
            },
            batched=True,
        ),
        surrogate,
        Case("dpg_loss", {"a_t": draw.normal(B, A), "dqda_t": draw.normal(B, A)}),
    ]
    return [
        softmax,
        softmax.but("equal_logits", logits=0 * logits),
        epsilon_greedy,
        epsilon_greedy.but("ties", logits=tied),
        greedy,
        greedy.but("ties", logits=tied),
        *_with_target_gradients(losses, "use_stop_gradient"),
        surrogate.but(
            "corners", prob_ratios_t=_floats([0.75, 0.75, 1.25, 1.25, 1, 0, 9])
        ),
        Case("entropy_loss", {"logits_t": logits, "w_t": weights}, batched=True),
    ]


def _kl_constraint(library, kl, alpha, per_dimension, **settings):
    penalty = library.LagrangePenalty(alpha, 0.1, per_dimension)
    return library.kl_constraint_loss(kl, penalty, lambda x: x * x, **settings)


def _constrained(name):
    def call(
        library, log_probs, values, temperature, kl, alpha, kls, alphas, **settings
    ):
        penalty = library.LagrangePenalty
        constraints = [(kl, penalty(alpha, 0.1)), (kls, penalty(alphas, 0.01, True))]
        loss, parts = getattr(library, name)(
            log_probs, values, penalty(temperature, 0.2), constraints, **settings
        )
        return loss, *parts

    return call


def _mpo(draw):
    duals = {
        "temperature": _floats(0.8),
        "kl": draw.uniform(B),
        "alpha": _floats(1.5),
        "kls": draw.uniform(B, A),
        "alphas": draw.uniform(A),
    }
    factors = {
        "policy_loss_weight": 0.5,
        "temperature_loss_weight": 2.0,
        "kl_loss_weight": 3.0,
        "alpha_loss_weight": 0.25,
    }
    mpo, vmpo = (
        Case(
            name,
            {
                "log_probs": -draw.uniform(*shape),
                "values": draw.normal(*shape),
                **duals,
            },
            factors,
            batched=True,
            adapter=_constrained(name),
        )
        for name, shape in [("mpo_loss", (N, B)), ("vmpo_loss", (B,))]
    )
    constraint = Case(
        "kl_constraint_loss",
        {"kl": duals["kls"], "alpha": duals["alphas"]},
        {"per_dimension": True},
        batched=True,
        adapter=_kl_constraint,
    )
    samples_last = {name: mpo.inputs[name].T for name in ("log_probs", "values")}
    return [
        *_with_target_gradients([constraint, mpo, vmpo], "use_stop_gradient"),
        constraint.but("whole", alpha=_floats(1.5), per_dimension=False),
        mpo.but("samples_last", **samples_last, sample_axis=-1),
        mpo.but("negative_multiplier", alpha=_floats(-1)),
        vmpo.but("all_kept", top_k_fraction=1.0),
        vmpo.but("ties", values=_floats([1, 0, 0, 0, -1, 2, 0])),
        vmpo.but(
            "weighted",
            restarting_weights=np.float64([1, 0, 1, 1, 0, 1, 1]),
            importance_weights=draw.uniform(B),
        ),
        vmpo.but("one_valid", restarting_weights=np.float64([0, 0, 1, 0, 0, 0, 0])),
        vmpo.but("none_valid", restarting_weights=np.zeros(B)),
    ]


def _noiseless(name):
    """The libraries draw different numbers, so only the rest can be compared."""

    def call(library, *inputs, **settings):
        seed = np.zeros(2, np.uint32)
        return getattr(library, name)(seed, *inputs, stddev=0.0, **settings)

    return call


def _others(draw):
    wide = _floats([-300, -1, -0.01, 0, 0.01, 2, 50])
    bins = {"min_value": -1.0, "max_value": 2.0, "num_bins": N}
    two_hot = Case("transform_to_2hot", {"scalar": draw.normal(B)}, bins, batched=True)
    action = {"action": draw.normal(B, A)}
    pair = {"new": draw.normal(B), "old": draw.normal(B)}
    periodic = Case("periodic_update", pair, {"steps": 6, "update_period": 3})
    gaussian, correlated = "add_gaussian_noise", "add_ornstein_uhlenbeck_noise"
    return [
        Case(
            "clip_gradient",
            {"net": draw.normal(B), "low": _floats(-0.5), "high": _floats(0.25)},
            batched=True,
        ),
        # Beside 0, since rlax's gradient is wrong exactly there.
        Case("signed_hyperbolic", {"x": wide + 2.0**-10}),
        Case("signed_parabolic", {"x": wide / 10 + 2.0**-10}),
        two_hot,
        two_hot.but("on_bins", scalar=_floats([-9, -1, 0, 0.5, 1, 2, 9])),
        Case("transform_from_2hot", {"probs": draw.probs(B, N)}, bins, batched=True),
        periodic,
        periodic.but("not_due", steps=7),
        Case(gaussian, action, adapter=_noiseless(gaussian)),
        Case(
            correlated,
            action | {"noise_tm1": draw.normal(B, A)},
            {"damping": 0.15},
            adapter=_noiseless(correlated),
        ),
    ]


CASES = [
    case
    for seed, group in enumerate(
        [_value_learning, _distributional, _multistep, _policies, _mpo, _others]
    )
    for case in group(Draws(seed))
]
FIRST_CASES = [case for case in CASES if not case.variant]
