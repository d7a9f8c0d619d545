# ppo-lag on Humanoid, with the preset's settings.
alg: ppo-lag
env: SafetyHumanoidVelocity-v1
preset: tuned
total_steps: 6e6
eval_episodes: 64
