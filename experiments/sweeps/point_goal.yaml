# ppo-lag with its defaults on PointGoal1, and then with a certificate.
alg: ppo-lag
env: SafetyPointGoal1-v0
total_steps: 1e7
eval_episodes: 2048
cases:
  - grid: {seed: [3, 4, 5]}
  - {certify: true, eval_episodes: 0, seed: 3}
