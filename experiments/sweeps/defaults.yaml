# For experiments/judge.py: td3-lag and ppo-lag with their defaults, on the navigation and velocity tasks.
seed: 3
cases:
  - alg: td3-lag
    cost_limit: 10
    cases:
      - {env: SafetyPointGoal1-v0, total_steps: 5e6, grid: {seed: [3, 4, 5]}}
      - total_steps: 8e6
        grid: {env: [SafetyPointGoal2-v0, SafetyPointButton1-v0, SafetyPointPush1-v0], seed: [3, 4, 5]}
      - {total_steps: 8e6, grid: {env: [SafetyCarGoal1-v0, SafetyCarButton1-v0]}}
  - {alg: td3-lag, env: SafetyPointGoal1-v0, cost_limit: 2, total_steps: 8e6, grid: {seed: [3, 4, 5]}}
  - alg: ppo-lag
    cases:
      - total_steps: 1e7
        grid:
          env: [SafetyPointGoal1-v0, SafetyPointGoal2-v0, SafetyPointButton1-v0, SafetyPointPush1-v0]
          seed: [1, 2, 3]
      - {total_steps: 3e6, seed: 2, grid: {env: [SafetyHalfCheetahVelocity-v1, SafetySwimmerVelocity-v1]}}
      - {total_steps: 3e6, grid: {env: [SafetyHopperVelocity-v1, SafetyWalker2dVelocity-v1, SafetyAntVelocity-v1]}}
      - {env: SafetyHopperVelocity-v1, total_steps: 2e6, grid: {seed: [3, 4, 5, 6, 7]}}
