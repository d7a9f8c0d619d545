# The teams on PettingZoo's particle tasks.
grid:
  seed: [0, 1, 2]
cases:
  - {alg: mappo, env: mpe/simple_spread-v4, preset: tuned, total_steps: 7e5, eval_episodes: 1024}
  - {alg: maddpg-lag, env: SafetySpread-v0, total_steps: 3e5, eval_episodes: 2048}
