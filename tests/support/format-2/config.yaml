algo: apex
seed: 0
steps: 96
minutes:
gamma: 0.99
n_step: 5
env:
  id: ALE/Breakout-v5
  wrappers: []
  action_masks: false
  flatten: false
network:
  hidden:
  - 1
  encoder:
  scaling: false
  dueling: true
  layer_norm: true
  precision: auto
actors:
  count: 1
  envs: 2
  chunk_steps: 16
  clip_rewards: true
  cut_at_life_loss: true
exploration:
  start: 1.0
  base: 0.05
  spread: 1.0
  decay_share: 0.15
replay:
  capacity: 200
  warmup_steps: 64
  samples_per_step: 4.0
  alpha: 0.5
  beta: 0.4
learner:
  batch_size: 16
  learning_rate: 0.0005
  ramp_updates: 100
  final_learning_rate_share: 0.1
  adam_epsilon: 4e-05
  max_gradient_norm: 10.0
  double: true
  munchausen: 0.9
  munchausen_temperature: 0.03
  target_period_steps: 3200
  broadcast_period_steps: 512
  prefetch_samples: 256
  device: auto
  threads:
eval:
  episodes: 10
  least_steps: 0
  final_episodes: 1
  clips: 0
  epsilon: 0.01
  max_episode_steps: 20
  period_steps: 50000
  share: 0.1
  solved_score:
  confirm_episodes: 100
recovery:
  checkpoint_seconds: 60.0
  stall_seconds: 30.0
  restarts: 5
