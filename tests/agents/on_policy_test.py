"""An on-policy agent learns the probes through a trainer, with mixed actions."""

from benchmarks.learning import probes_test


class MixedActionsTest(probes_test.A2CTest):
    recurrent = False
    # The tests of other agents, and those of each feature, make these checks.
    check_checkpoint_round_trip = check_no_retracing = check_export = None
    check_eager_equals_compiled = check_host_equals_graph = None
    check_privileged = check_signals = check_demonstrations = None
