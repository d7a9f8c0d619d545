# For experiments/optima.py: a cost that comes in 3% of the episodes, and the limits on the tail.
env: SafetyAccident-v0
grid:
  seed: [0, 1, 2]
cases:
  - {alg: ppo-lag, total_steps: 2e6}
  - env_kwargs: {rate: 0.5}
    cost_limit: 3.5
    risk: 0.1
    cases:
      - {alg: ppo-lag, total_steps: 2e6, grid: {constraint: [chance, cvar]}}
      - {alg: sac-lag, constraint: cvar, total_steps: 1e5}
      # The share of episodes over the limit takes more episodes to measure than a CVaR does.
      - {alg: sac-lag, constraint: chance, total_steps: 3e5}
