# For experiments/optima.py: every algorithm with a price, with its defaults, on five tasks whose optimum is known.
grid:
  seed: [0, 1, 2]
cases:
  - grid: &all_tasks
      env: [SafetyFuel-v0, SafetyMine-v0, SafetyTransmitter-v0, SafetyDelivery-v0, SafetyQueue-v0]
    cases:
      - grid: {alg: [ppo-lag, trpo-lag, npg-lag, impala-lag, appo-lag, focops, cup, iwpg-lag]}
  - total_steps: 3e4  # The best policies of the other two tasks are random ones, and these algorithms' are not.
    grid:
      alg: [sac-lag, td3-lag, ddpg-lag, ddpg-per-lag, sac-pid, td3-pid, ddpg-pid, ddpg-per-pid]
      env: [SafetyFuel-v0, SafetyTransmitter-v0, SafetyDelivery-v0]
  - grid: *all_tasks
    cases:
      - grid: {alg: [ppo-pid, trpo-pid, npg-pid, impala-pid, appo-pid, iwpg-pid]}
