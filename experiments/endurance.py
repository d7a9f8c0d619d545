"""The cost of checkpoints with a full replay, and resident memory over runs ten times the usual length.

mpirun -np 2 python -m experiments.endurance [ALGORITHM ...]
"""

import os
import sys
import tempfile
from pathlib import Path

import rl_mpi
from rl_mpi.mpi_tools import world

RUNS = {
    "ppo-lag": {"env": "SafetyRing-v0", "total_steps": 3e6},
    "ppo": {"env": "CartPole-v1", "vector_entry_point": True, "recurrent": "gru", "total_steps": 3e6},
    "trpo": {
        "env": "Taxi-v4",
        "wrappers": "experiments.user_tasks:Unreliable(1e-4)",
        "log_info": "prob",
        "max_env_restarts": 1000,
        "env_timeout": 0.5,
        "num_envs": 4,
        "steps_per_epoch": 1024,
        "total_steps": 3e5,
    },
    "impala-lag": {"env": "SafetyRing-v0", "total_steps": 3e6},
    "ddpg-per-lag": {"env": "SafetyFuel-v0", "total_steps": 3e5, "buffer_size": 3e4, "updates_per_step": 0.05},
    # Last, since the memory that it frees would hide a leak in a later run.
    # A million random steps fill replay quickly. The 30 epochs after them have the default number of updates.
    "td3-pid": {"env": "SafetyHalfCheetahVelocity-v1", "per_alpha": 0.6, "warmup_steps": 1e6, "total_steps": 1.03e6},
}


def resident_megabytes(process: int) -> float:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(alg: str, options: dict) -> None:
    rows, processes = [], world().all_gather(os.getpid())

    def note(row: dict) -> None:
        rows.append(row | {"memory": max(map(resident_megabytes, processes))})

    with tempfile.TemporaryDirectory() as directory:
        rl_mpi.fit(alg, **options, run_dir=directory, eval_episodes=0, progress="quiet", callback=note)
    if rows:
        share = sum(row["Time/Save"] for row in rows[-30:]) / (rows[-1]["Time"] - rows[-31]["Time"])
        memory = (f"{rows[len(rows) * tenths // 10 - 1]['memory']:.0f}" for tenths in (1, 5, 10))
        print(
            f"| `{alg}` on `{options['env']}` | {rows[-1]['TotalEnvSteps']:,} | {share:.1%} | {', '.join(memory)} |",
            flush=True,
        )


if __name__ == "__main__":
    if world().is_root:
        print(
            "| Run | Steps | Saving, in the last 30 epochs | The larger rank's MB after 10%, 50%, 100% |\n"
            + "|---" * 4
            + "|"
        )
    for alg in sys.argv[1:] or RUNS:
        measure(alg, RUNS[alg])
