# Every constrained single-agent algorithm with its defaults, on PointGoal1 and on Hopper.
eval_episodes: 256
seed: 0
cases:
  - grid:
      alg: [ppo-lag, ppo-pid, iwpg-lag, iwpg-pid, focops, cup, p3o, ipo, npg-lag, npg-pid, trpo-lag, trpo-pid, pdo,
            cpo, pcpo, crpo, c-trpo, impala-lag, impala-pid, appo-lag, appo-pid]
    cases:
      - {env: SafetyPointGoal1-v0, total_steps: 5e6}
      - {env: SafetyHopperVelocity-v1, total_steps: 1e6}
  - total_steps: 1e6
    grid:
      alg: [ddpg-lag, ddpg-pid, ddpg-per-lag, ddpg-per-pid, td3-lag, td3-pid, sac-lag, sac-pid, cvpo]
      env: [SafetyPointGoal1-v0, SafetyHopperVelocity-v1]
