"""Declares the settings that agents share, each with its meaning, unit and limits.

An agent reads just the settings of its own `Config` class, which extends one of those here.
"""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..specs import EnvSpec


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Settings = dict[str, Any]
"""Holds values by dotted name, such as `replay.capacity`."""

Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
AnyCase = BeforeValidator(_lower_case)
NStep = Annotated[
    Count, Field(le=1_000, description="A transition bootstraps after this many steps.")
]
Wrappers = tuple[str | dict[str, dict[str, Any] | None], ...]
Channels = Annotated[Count, Field(le=1_024)]
Convolution = tuple[Channels, Count, Count]


class Section(BaseModel):
    """Holds a group of settings. The docstring under each field is its line in the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class EnvConfig(Section):
    """Says how to make the environment, and how to read it."""

    id: str
    """Names a Gymnasium or Atari id, `module:Id-v0` or `file.py:ClassOrFactory`."""
    kwargs: dict[str, Any] = {}
    """The environment gets these arguments. Atari takes only `repeat_action_probability`."""
    wrappers: Wrappers = ()
    """Lists `gymnasium.wrappers` names or `file.py:Name`, with any arguments, innermost first."""
    summed_metrics: tuple[str, ...] = ()
    """These keys of `info` are summed over an episode. Others are read at its last step."""
    averaged_metrics: tuple[str, ...] = ()
    """These keys of `info` are averaged over the steps of an episode that have them."""
    action_masks: bool | None = None
    """If true, action masks are obeyed. If unset, they are obeyed if one appears at the start."""
    processes: bool | None = None
    """If true, each copy has a process to itself. If unset, slow or interfering copies have."""
    vectorized: bool | None = None
    """If true, all the copies in a `VectorEnv` are played. If unset, a new run finds out."""
    factored_actions: bool = False
    """If true, each element of an action is chosen by itself, even where all could be numbered."""
    flatten: bool = False
    """If true, the whole observation is read as one vector, images too."""
    float64: bool = True
    """If true, observations that float32 would round are stored as float64 until scaled."""
    screen_size: Literal[84, 42] = 84
    """Atari screens are stored and learnt at this side in pixels. 42 averages each 2x2 block."""

    @model_validator(mode="after")
    def _has_one_rule_for_each_metric(self) -> Self:
        names = [*self.summed_metrics, *self.averaged_metrics]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"summed_metrics and averaged_metrics name {twice[0]!r} twice")
        return self

    @property
    def named_wrappers(self) -> list[tuple[str, dict[str, Any]]]:
        """Give each wrapper's name with its arguments, innermost first."""
        entries = (each if isinstance(each, dict) else {each: None} for each in self.wrappers)
        return [(name, arguments or {}) for each in entries for name, arguments in each.items()]


class NetworkConfig(Section):
    """Describes a network's encoder and core. The agent supplies the head."""

    hidden: tuple[Annotated[Count, Field(le=16_384)], ...] = Field(default=(128, 128), min_length=1)
    """Lists the widths of the dense layers. Images pass through convolutions first."""
    convolutions: Annotated[tuple[Convolution, ...], Field(min_length=1)] | None = None
    """Lists each convolution's [channels, kernel, stride]. If unset, they fit the image's size."""
    impala: Annotated[tuple[Channels, ...], Field(max_length=8)] = ()
    """Lists the channels of Impala's stages, such as [16,32,32]. They replace `convolutions`."""
    encoder: str | None = None
    """Names your own `torch.nn.Module`, as `file.py:Name`, to run before the dense layers."""
    scaling: bool = True
    """If true, inputs and values are normalised by running statistics. Scores never are."""
    layer_norm: bool = True
    """If true, layer normalisation follows the last dense layer."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """Sets the precision of all layers but the head. `auto` is bf16 where that is faster."""

    def gains_from_bf16(self, spec: EnvSpec) -> bool:
        return spec.has_images and not self.encoder


class ActorsConfig(Section):
    """Describes rollout actors that play whole episodes."""

    count: Count | None = None
    """Sets the number of rollout actors at the start. If unset, it is fitted to the cores."""
    envs: Count = Field(default=16, le=65_536)
    """Sets the total number of environments, rounded up to the same number on each actor."""
    elastic: bool | None = None
    """If true, a run with a replay gains actors that help. If unset, unless you set a number."""
    cpus: Count = 1
    """Each actor that a run gains reserves this many CPUs, or a whole node if that has fewer."""
    clip_rewards: bool = False
    """If true, training sees rewards clipped to [-1, 1]. Scores are never clipped."""
    cut_at_life_loss: bool = False
    """If true, a lost Atari life ends the return in training. Scores are always whole games."""

    @property
    def envs_per_actor(self) -> int:
        return math.ceil(self.envs / (self.count or 1))

    @property
    def chunk_length(self) -> int | None:
        """Give the steps that each environment takes for one chunk, or None for an episode."""
        return None


class ChunkedActorsConfig(ActorsConfig):
    """Describes rollout actors that send their steps in chunks, wherever the episodes end."""

    chunk_steps: Count = Field(default=128, le=65_536)
    """An actor plays this many steps, over all its environments, before it sends them."""

    @property
    def chunk_length(self) -> int:
        return math.ceil(self.chunk_steps / self.envs_per_actor)


class ReplayConfig(Section):
    """Describes the prioritized replay."""

    capacity: Count = 100_000
    """The replay holds this many transitions."""
    warmup_steps: Count = 1_000
    """The actors play this many steps before the first update."""
    samples_per_step: Positive = 16.0
    """The learner samples this many transitions for each step played after the warm-up."""
    keep_if_changed: bool = False
    """If true, this `resume` keeps the transitions and schedules though the environment changed."""
    alpha: Fraction = 0.5
    """Transitions are sampled in proportion to priority ^ alpha. 0 samples uniformly."""
    beta: Fraction = 0.4
    """Sets the exponent of the importance weights. 1 undoes the bias of prioritized sampling."""


class LearnerConfig(Section):
    """Says where the learner runs, and how its learning rate is scheduled."""

    learning_rate: Positive = 1e-3
    """Sets the learning rate before it decays. For a Q-table, this is alpha."""
    ramp_updates: Count = 100
    """The learning rate rises from 0 over this many updates at the start."""
    final_learning_rate_share: Positive = Field(default=0.1, le=1)
    """The learning rate falls linearly to this share of `learning_rate` as the budget ends."""
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    """Says where the learner runs. `auto` is CUDA where torch can use a GPU."""
    threads: Count | None = Field(default=None, le=1_024)
    """Sets the learner's CPU threads. If unset, they are fitted to the cores and the network."""
    averaging_share: Fraction = 0.0
    """Policies are scored and saved with weights averaged over this last share of the updates."""


class AdamConfig(LearnerConfig):
    """Describes a learner that trains a network with Adam."""

    adam_epsilon: Positive = 4e-5
    """Adam adds this to its denominator."""
    max_gradient_norm: Positive = 10.0
    """A gradient with a larger norm is scaled down to this norm."""


class ReplayLearnerConfig(AdamConfig):
    """Describes a learner that samples from the replay."""

    batch_size: Count = Field(default=128, le=65_536)
    """Each update uses this many transitions."""
    broadcast_period_steps: Count = 128
    """The learner publishes its weights to the actors once in this many steps."""
    prefetch_samples: Count = Field(default=2_048, le=65_536)
    """The learner fetches this many samples at once, or at least a batch, and computes targets."""


class HeldOutConfig(Section):
    """Says how evaluation's environment differs from training's."""

    kwargs: dict[str, Any] = {}
    """In evaluation, these arguments go over those of `env.kwargs`."""
    wrappers: Wrappers | None = None
    """In evaluation, these wrappers replace all of `env.wrappers`."""


class EvalConfig(Section):
    """Says when policies are evaluated, and on how many episodes."""

    episodes: Count = 10
    """Each evaluation plays at least this many episodes."""
    envs: Count = Field(default=16, le=1_024)
    """An evaluation plays up to this many episodes at once, each on a copy of the environment."""
    least_steps: Whole = Field(default=0, ge=0)
    """Short episodes are played for about this many steps, or a quarter of the run's if fewer."""
    final_episodes: Count = 10
    """The score in the summary comes from at least this many fresh episodes."""
    final_error: Positive | None = 0.03
    """The final score aims for a standard error of this share of itself, in a bounded time."""
    clips: Whole = Field(default=4, ge=0)
    """TensorBoard gets up to this many clips over the budget. The last shows the best policy."""
    epsilon: Fraction = 0.0
    """An evaluation takes this share of its actions at random."""
    max_episode_steps: Count = 27_000
    """An evaluation episode is cut after this many steps, and counted as capped."""
    period_steps: Count = 2_000
    """At least this many training steps pass between evaluations."""
    share: Positive = 0.2
    """Limits the evaluation steps for each training step, so a long evaluation delays the next."""
    solved_score: Real | None = None
    """The run stops once a policy's mean return, or its `metric`, is confirmed to reach this."""
    confirm_episodes: Count = Field(default=100, ge=2)
    """This many fresh episodes must reach `solved_score`, by their mean less 3 standard errors."""
    metric: str | None = None
    """This key of `info` picks the best policy, and is what `solved_score` is a value of."""
    goal: Annotated[Literal["highest", "lowest"], AnyCase] = "highest"
    """Says which end of `metric` is the better."""
    patience: Count | None = None
    """The run stops after this many evaluations in a row that do not beat the best."""
    env: HeldOutConfig = HeldOutConfig()

    @model_validator(mode="after")
    def _has_a_metric_for_its_goal(self) -> Self:
        if self.goal == "lowest" and not self.metric:
            raise ValueError("goal=lowest needs eval.metric, since agents learn the highest return")
        return self

    @property
    def sign(self) -> int:
        """Multiplying by this makes the higher value the better."""
        return -1 if self.goal == "lowest" else 1


class TrackingConfig(Section):
    """Says which trackers get a run. Their addresses and keys come from their own variables."""

    mlflow: bool = False
    """If true, MLflow gets the settings, the scalars and the best policy."""
    wandb: bool = False
    """If true, Weights & Biases gets them."""
    project: str = Field(default="rollick", min_length=1)
    """Names the experiment in MLflow, and the project in Weights & Biases."""


class RecoveryConfig(Section):
    """Says how often a run saves, and when a part is replaced."""

    checkpoint_seconds: Positive = 60.0
    """Checkpoints are at most this far apart. They come sooner in a command's first minutes."""
    stall_seconds: Real = Field(default=30.0, ge=3)
    """A Ray actor, or a copy in its own process, is replaced once a call has taken this long."""
    restarts: Whole = Field(default=5, ge=0)
    """Each of those is restarted up to this many times in a row. One more failure ends the run."""


class Config(Section):
    """Holds the settings of every run, whatever its agent."""

    fixed_on_resume: ClassVar[tuple[str, ...]] = ()
    """Names the settings, besides the network's, that a resumed run cannot change."""

    algo: str = "apex"
    """Names a built-in algorithm, or your own agent as `file.py:Name`."""
    seed: Whole = Field(default=0, ge=0)
    """Seeds the networks, the environments, exploration and sampling."""
    steps: Count | None = 500_000
    """The run stops after this many agent steps, summed over actors."""
    minutes: Positive | None = None
    """The command takes this long, closing score included. Alone, it lifts the step budget."""
    gamma: Fraction = 0.99
    """Rewards are discounted by this factor for each step."""
    init: str | None = None
    """Names a run folder whose best policy a new run starts from."""
    callbacks: tuple[str, ...] = ()
    """Lists functions or classes, as `file.py:Name`, that are called after each evaluation."""
    env: EnvConfig
    actors: ActorsConfig = ActorsConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    recovery: RecoveryConfig = RecoveryConfig()
    tracking: TrackingConfig = TrackingConfig()

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.steps is None and self.minutes is None:
            raise ValueError("steps and minutes are both unset: the run would never end")
        return self

    @property
    def actor_count(self) -> int:
        return self.actors.count or 1

    @property
    def env_count(self) -> int:
        return self.actor_count * self.actors.envs_per_actor

    @property
    def eval_env(self) -> EnvConfig:
        """Describe the environment that policies are scored and rendered on."""
        env, own = self.env, self.eval.env
        wrappers = env.wrappers if own.wrappers is None else own.wrappers
        return env.model_copy(update={"kwargs": env.kwargs | own.kwargs, "wrappers": wrappers})

    def changed(self, section: str, **settings: Any) -> Self:
        update = getattr(self, section).model_copy(update=settings)
        return self.model_copy(update={section: update})


class NetworkAgentConfig(Config):
    """Holds the settings of an agent that trains a network."""

    network: NetworkConfig = NetworkConfig()
    learner: AdamConfig = AdamConfig()


class OffPolicyConfig(NetworkAgentConfig):
    """Holds the settings of an agent that learns from the replay."""

    fixed_on_resume: ClassVar[tuple[str, ...]] = (
        "gamma",
        "actors.clip_rewards",
        "actors.cut_at_life_loss",
    )

    n_step: NStep = 3
    actors: ChunkedActorsConfig = ChunkedActorsConfig()
    learner: ReplayLearnerConfig = ReplayLearnerConfig()
    replay: ReplayConfig = ReplayConfig()

    @model_validator(mode="after")
    def _fits_the_replay(self) -> Self:
        sizes = {
            "replay.warmup_steps": self.replay.warmup_steps,
            "learner.batch_size": self.learner.batch_size,
        }
        for name, size in sizes.items():
            if size > (capacity := self.replay.capacity):
                raise ValueError(f"{name} ({size:,}) is above replay.capacity ({capacity:,})")
        return self

    def updates_in(self, steps: int) -> float:
        return steps * self.replay.samples_per_step / self.learner.batch_size

    @property
    def batches_per_fetch(self) -> int:
        return max(1, self.learner.prefetch_samples // self.learner.batch_size)
