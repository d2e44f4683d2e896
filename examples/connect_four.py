"""Learns Connect Four by self-play, against itself and a pool of its past selves.

python examples/connect_four.py [--steps N] [--run_dir DIR]
"""

import argparse

from sestet import experiments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, help="By default, those of the preset.")
    parser.add_argument("--run_dir")
    flags = parser.parse_args()

    run = experiments.prepare("ppo", "ConnectFour-v0", flags.run_dir, steps=flags.steps)
    last = run.trainer.run(run.steps)  # Empty if the run had already ended.
    for opponent in ("random", "careful") if last else ():
        print(
            f"Share won against the {opponent} player:",
            last[f"eval_win_rate/{opponent}"],
        )


if __name__ == "__main__":
    main()
