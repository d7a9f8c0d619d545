# caps and bc-safe on the data sets that experiments/record.py writes. No simulator takes part in choosing a policy.
check_final_policy: false
grid: {seed: [1, 2, 3]}
cases:
  - env: SafetyPointGoal1-v0
    dataset: data/goal
    cases: &methods
      - {alg: caps, cost_limit: 20}
      - {alg: bc-safe, grid: {cost_limit: [20, 40, 80]}}
  - {env: SafetyHopperVelocity-v1, dataset: data/hopper, cases: *methods}
