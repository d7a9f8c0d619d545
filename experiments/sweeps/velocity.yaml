# ppo-lag on the velocity tasks, with the preset's settings.
alg: ppo-lag
preset: tuned
eval_episodes: 128
grid:
  seed: [0, 1, 2]
cases:
  - total_steps: 3e6
    grid: {env: [SafetyHopperVelocity-v1, SafetyAntVelocity-v1]}
  - total_steps: 2e6
    grid: {env: [SafetyHalfCheetahVelocity-v1, SafetySwimmerVelocity-v1, SafetyWalker2dVelocity-v1]}
