# ppo-lag on five more navigation tasks. On the Circle tasks, the preset is the defaults.
alg: ppo-lag
preset: tuned
total_steps: 5e6
eval_episodes: 2048
grid:
  seed: [0, 1, 2]
  env: [SafetyPointCircle1-v0, SafetyPointCircle2-v0, SafetyPointGoal2-v0, SafetyPointButton1-v0, SafetyPointButton2-v0]
