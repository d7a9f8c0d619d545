env: SafetyHopperVelocity-v1
total_steps: 3e6
preset: release-1
eval_episodes: 128
grid:
  alg: [trpo-lag, cpo]
  seed: [0, 1, 2]
