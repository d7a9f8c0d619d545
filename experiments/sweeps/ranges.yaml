# One run for a range of limits, beside runs for single limits. Those of defaults.yaml serve for the other limits.
alg: ppo-lag
cases:
  - {env: SafetyFuel-v0, cost_limit_range: [1, 8], grid: {seed: [4, 5, 6]}}
  - cost_limit_range: [5, 50]
    cases:
      - {env: SafetyPointGoal1-v0, total_steps: 12.5e6, grid: {seed: [4, 5, 6]}}
      - {env: SafetyPointGoal1-v0, alg: td3-lag, total_steps: 6.25e6, grid: {seed: [3, 4, 5]}}
      - {env: SafetyPointGoal2-v0, total_steps: 12.5e6, seed: 2}
      - {env: SafetyPointGoal2-v0, alg: td3-lag, total_steps: 1e7, seed: 3}
      - {env: SafetyHopperVelocity-v1, total_steps: 3.75e6, seed: 3}
  - grid: {cost_limit: [10, 50]}
    cases:
      - {env: SafetyPointGoal1-v0, total_steps: 1e7, grid: {seed: [1, 2, 3]}}
      - {env: SafetyPointGoal2-v0, total_steps: 1e7, seed: 2}
      - {env: SafetyHopperVelocity-v1, total_steps: 3e6, seed: 3}
  - {env: SafetyPointGoal1-v0, alg: td3-lag, total_steps: 5e6, grid: {cost_limit: [25, 50], seed: [3, 4, 5]}}
  - {env: SafetyPointGoal2-v0, alg: td3-lag, total_steps: 8e6, seed: 3, grid: {cost_limit: [25, 50]}}
