# One actor and one learner.
ranks: 2
return_scaling: rollout  # appo was tuned with it. For impala, it is the same as the default.
preset: release-1
eval_episodes: 128
grid:
  seed: [0, 1, 2]
cases:
  - env: CartPole-v1
    total_steps: 5e5
    grid: {alg: [impala, appo]}
  - {alg: impala, env: Pendulum-v1, total_steps: 2e6}
  - {alg: appo, env: Pendulum-v1, total_steps: 1e6}
  - {alg: appo-lag, env: SafetyHopperVelocity-v1, total_steps: 2e6}
