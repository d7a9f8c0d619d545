# ppo-lag on five more navigation tasks. On the Circle tasks, the preset is the defaults.
alg: ppo-lag
preset: tuned
eval_episodes: 2048
cases:
  - grid: {seed: [0, 1, 2]}
    cases:
      - {env: SafetyPointCircle1-v0, total_steps: 5e6}
      - {env: SafetyPointCircle2-v0, total_steps: 5e6}
      - {env: SafetyCarCircle2-v0, total_steps: 3e6, eval_episodes: 512}
      - {env: SafetyPointGoal2-v0, total_steps: 1e7}
  # Seeds 0 to 2 helped to choose this task's length and margin.
  - {env: SafetyPointButton1-v0, total_steps: 1e7, grid: {seed: [3, 4, 5]}}
