# For experiments/optima.py: one algorithm of each family, in other units and with other lengths of an epoch.
env: experiments.rescaled:Rescaled-v0
grid:
  seed: [0, 1, 2]
cases:
  - env_kwargs: {task: SafetyTransmitter-v0}
    max_ep_len: 50
    total_steps: 5e5
    cases:
      - &on_policy
        grid: {alg: [ppo-lag, trpo-lag, impala-lag]}
        cases:
          - &units
            cases:
              - env_kwargs: {costs: 0.001}
              - env_kwargs: {costs: 1000000}
              - env_kwargs: {rewards: 0.001}
              - env_kwargs: {rewards: 1000000}
              - env_kwargs: {shift: 1000}
          - grid: {steps_per_epoch: [1024, 16384]}
      - alg: sac-lag
        total_steps: 5e4
        cases:
          - *units
          - grid: {steps_per_epoch: [250, 4000]}
  - env_kwargs: {task: SafetyQueue-v0}
    max_ep_len: 30
    total_steps: 2e6
    cases: [*on_policy]
