algo: apex
seed: 0
steps: 300
minutes:
gamma: 0.99
n_step: 3
env:
  id: wild_envs:Thermostat
  wrappers: []
  action_masks: false
  flatten: false
  screen_size: 84
network:
  hidden:
  - 4
  convolutions:
  encoder:
  scaling: true
  dueling: true
  layer_norm: true
  precision: auto
actors:
  count: 1
  envs: 16
  chunk_steps: 128
  clip_rewards: false
  cut_at_life_loss: false
exploration:
  start: 1.0
  base: 0.4
  spread: 7.0
  decay_share: 0.05
replay:
  capacity: 1000
  warmup_steps: 100
  samples_per_step: 16.0
  alpha: 0.5
  beta: 0.4
learner:
  batch_size: 128
  learning_rate: 0.001
  ramp_updates: 100
  final_learning_rate_share: 0.1
  adam_epsilon: 4e-05
  max_gradient_norm: 10.0
  double: true
  munchausen: 0.0
  munchausen_temperature: 0.03
  target_period_steps: 500
  broadcast_period_steps: 128
  prefetch_samples: 2048
  device: auto
  threads:
eval:
  episodes: 2
  least_steps: 0
  final_episodes: 2
  clips: 0
  epsilon: 0.0
  max_episode_steps: 27000
  period_steps: 100
  share: 0.5
  solved_score:
  confirm_episodes: 100
recovery:
  checkpoint_seconds: 60.0
  stall_seconds: 30.0
  restarts: 5
