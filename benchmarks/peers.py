"""Other libraries' DQN on Breakout, at equal work."""

import tempfile
from pathlib import Path
from typing import Any

from equal_work import (
    BATCH,
    CAPACITY,
    EPSILON,
    STEPS_PER_UPDATE,
    TARGET_PERIOD_STEPS,
    WARMUP_STEPS,
    Result,
    Stopwatch,
)

from rollick.training.hardware import usable_cores


def stable_baselines3(watch: Stopwatch) -> Result:
    import ale_py  # noqa: F401  (registers the games)
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4),
        buffer_size=CAPACITY,
        learning_starts=WARMUP_STEPS,
        batch_size=BATCH,
        train_freq=STEPS_PER_UPDATE,
        target_update_interval=TARGET_PERIOD_STEPS,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        device="cpu",
    )
    model.learn(10**9, lambda *_: watch.running(model.num_timesteps, model._n_updates))
    stored = sum(getattr(array, "nbytes", 0) for array in vars(model.replay_buffer).values())
    return watch.result(stored / CAPACITY)


def rllib(watch: Stopwatch) -> Result:
    from rollick.cluster.session import private_ray

    with private_ray(usable_cores()), tempfile.TemporaryDirectory() as results:
        algorithm = _rllib_dqn(Path(results))
        steps = updates = 0
        learner = algorithm.learner_group._learner
        update = learner.update

        def counted_update(*args: Any, **kwargs: Any) -> Any:
            nonlocal updates
            updates += 1
            return update(*args, **kwargs)

        learner.update = counted_update
        while watch.running(steps, updates):
            steps = int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        episodes = algorithm.local_replay_buffer.episodes
        stored = sum(view.nbytes for episode in episodes for view in episode.get_observations())
        return watch.result(stored / sum(map(len, episodes)))


def _rllib_dqn(results: Path) -> Any:
    import gymnasium
    import torch
    from ray import tune
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
    from ray.tune.trainable import trainable

    def breakout(_: Any) -> Any:
        game = gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
        return wrap_atari_for_new_api_stack(game, dim=84, framestack=4)

    tune.register_env("breakout", breakout)
    torch.set_num_threads(usable_cores())
    trainable.DEFAULT_STORAGE_PATH = str(results)
    network = DefaultModelConfig(
        conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
        head_fcnet_hiddens=[512],
    )
    return (
        DQNConfig()
        .environment("breakout", clip_rewards=True)
        .env_runners(num_env_runners=0, rollout_fragment_length=STEPS_PER_UPDATE)
        .rl_module(model_config=network)
        .reporting(min_sample_timesteps_per_iteration=200)
        .training(
            double_q=False,
            dueling=False,
            epsilon=EPSILON,
            train_batch_size_per_learner=BATCH,
            num_steps_sampled_before_learning_starts=WARMUP_STEPS,
            target_network_update_freq=TARGET_PERIOD_STEPS,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": CAPACITY},
        )
        .build_algo()
    )


def torchrl(watch: Stopwatch) -> Result:
    """Its own DQN example, but with Gymnasium's quicker preprocessing, and uint8 in the replay."""
    import gymnasium
    import torch
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
    from tensordict.nn import TensorDictSequential
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
    from torchrl.envs import GymWrapper
    from torchrl.modules import MLP, ConvNet, EGreedyModule, QValueActor
    from torchrl.objectives import DQNLoss, HardUpdate

    class Scale(torch.nn.Module):
        def forward(self, screens: torch.Tensor) -> torch.Tensor:
            return screens / 255

    game = gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
    env = GymWrapper(FrameStackObservation(AtariPreprocessing(game), 4))
    relu = torch.nn.ReLU
    network = torch.nn.Sequential(
        Scale(),
        ConvNet(
            4,
            num_cells=[32, 64, 64],
            kernel_sizes=[8, 4, 3],
            strides=[4, 2, 1],
            activation_class=relu,
        ),
        MLP(3136, env.action_spec.shape[-1], num_cells=[512], activation_class=relu),
    )
    actor = QValueActor(network, spec=env.action_spec)
    explorer = EGreedyModule(env.action_spec, eps_init=EPSILON, eps_end=EPSILON)
    loss = DQNLoss(actor, loss_function="smooth_l1", delay_value=True)
    target = HardUpdate(loss, value_network_update_interval=TARGET_PERIOD_STEPS // STEPS_PER_UPDATE)
    adam = torch.optim.Adam(loss.parameters(), 2.5e-4)
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(CAPACITY), batch_size=BATCH)
    steps = updates = 0
    policy = TensorDictSequential(actor, explorer)
    for played in Collector(env, policy, frames_per_batch=STEPS_PER_UPDATE):
        replay.extend(played)
        steps += STEPS_PER_UPDATE
        if steps > WARMUP_STEPS:
            adam.zero_grad()
            loss(replay.sample())["loss"].backward()
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 10)
            adam.step()
            target.step()
            updates += 1
        if not watch.running(steps, updates):
            break
    return watch.result(replay[:1].bytes())
