# For experiments/optima.py: every algorithm with a price, with its defaults, on five tasks whose optimum is known.
grid:
  seed: [0, 1, 2]
cases:
  - grid:
      env: [SafetyFuel-v0, SafetyMine-v0, SafetyTransmitter-v0, SafetyDelivery-v0, SafetyQueue-v0]
    cases:
      - total_steps: 5e5
        grid:
          alg: [ppo-lag, ppo-pid, npg-lag, npg-pid, trpo-lag, trpo-pid, focops, cup, impala-lag, impala-pid, appo-lag, appo-pid]
      - total_steps: 1e6  # Its epochs are eight times as long.
        grid: {alg: [iwpg-lag, iwpg-pid]}
  - total_steps: 3e4  # The best policies of the other two tasks are random ones, and these algorithms' are not.
    grid:
      env: [SafetyFuel-v0, SafetyTransmitter-v0, SafetyDelivery-v0]
      alg: [ddpg-lag, ddpg-pid, ddpg-per-lag, ddpg-per-pid, td3-lag, td3-pid, sac-lag, sac-pid]
