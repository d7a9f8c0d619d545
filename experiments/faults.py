"""Seconds from a fault on one of two ranks to the end of the job. From the root of the repository:

python experiments/faults.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rl_mpi.mpi_tools import launcher

FAULTS = ("raises", "killed", "observation", "reward", "cost", "loss", "diverges", "hangs")
OPTIONS = "--alg td3 --env tests.tasks:Faulty --num-envs 4 --steps-per-epoch 64 --warmup-steps 64 --env-timeout 2"

for fault in FAULTS:
    with tempfile.TemporaryDirectory() as directory:
        marker = Path(directory, "marker")
        own = ["--env-kwargs", json.dumps({"fault": fault, "marker": str(marker)}), "--run-dir", f"{directory}/run"]
        command = ["timeout", "120", *launcher(2), sys.executable, "-m", "rl_mpi.train", *OPTIONS.split(), *own]
        status = subprocess.run(command, capture_output=True).returncode
        print(f"{fault}: status {status} after {time.time() - marker.stat().st_mtime:.1f} s", flush=True)
