# ppo-lag on five more navigation tasks. On the Circle tasks, the preset is the defaults.
alg: ppo-lag
preset: tuned
grid:
  seed: [0, 1, 2]
cases:
  - total_steps: 5e6
    eval_episodes: 2048
    grid: {env: [SafetyPointCircle1-v0, SafetyPointCircle2-v0, SafetyPointButton1-v0]}
  - {env: SafetyCarCircle2-v0, total_steps: 3e6, eval_episodes: 512}
  - {env: SafetyPointGoal2-v0, total_steps: 1e7, eval_episodes: 2048}
