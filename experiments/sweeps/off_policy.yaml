preset: release-1
eval_episodes: 128
grid:
  seed: [0, 1, 2]
cases:
  - env: Pendulum-v1
    total_steps: 3e4
    grid: {alg: [ddpg-per, td3, sac]}
  - {alg: maddpg, env: mpe/simple_speaker_listener-v4, total_steps: 1e5}
  - {alg: maddpg, env: mpe/simple_spread-v4, total_steps: 2e5}
  - {alg: td3-pid, env: SafetyHalfCheetahVelocity-v1, total_steps: 3e5}
