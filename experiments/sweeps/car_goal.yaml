# ppo-lag with its defaults on CarGoal1.
alg: ppo-lag
env: SafetyCarGoal1-v0
total_steps: 5e6
eval_episodes: 1536
grid:
  seed: [0, 1, 2]
