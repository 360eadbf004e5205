"""Every setting, with its meaning, unit and limits."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from .algorithms import FAMILIES, Family, Name


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _rising(bins: tuple[float, float, int]) -> tuple[float, float, int]:
    if bins[0] >= bins[1]:
        raise ValueError("low should be below high")
    return bins


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
AnyCase = BeforeValidator(_lower_case)
Convolution = tuple[Annotated[Count, Field(le=1_024)], Count, Count]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class EnvConfig(Section):
    id: str
    """A Gymnasium id, `module:Id-v0` or `file.py:ClassOrFactory`. Atari has its own protocol."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments for the environment. Atari takes only `repeat_action_probability`."""
    wrappers: tuple[str | dict[str, dict[str, Any] | None], ...] = ()
    """Innermost first. Each is a name in `gymnasium.wrappers` or `file.py:Name`, with arguments."""
    action_masks: bool | None = None
    """Whether to obey the environment's action masks. Unset: if it shows one from the start."""
    flatten: bool = False
    """Whether the whole observation is read as one vector, pictures too."""
    float64: bool = True
    """Whether observations that float32 would round are stored as float64 until they are scaled."""
    screen_size: Literal[84, 42] = 84
    """Atari only: the side of the screen that is stored and learnt. 42 averages each 2x2 pixels."""

    @property
    def named_wrappers(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name with its arguments, innermost first."""
        entries = (each if isinstance(each, dict) else {each: None} for each in self.wrappers)
        return [(name, arguments or {}) for each in entries for name, arguments in each.items()]


class NetworkConfig(Section):
    hidden: tuple[Annotated[Count, Field(le=16_384)], ...] = Field(default=(128, 128), min_length=1)
    """Widths of the dense layers. Pictures pass through convolutions first."""
    convolutions: Annotated[tuple[Convolution, ...], Field(min_length=1)] | None = None
    """For pictures: [channels, kernel, stride] of each layer. Unset: fitted to their size."""
    encoder: str | None = None
    """Your own `torch.nn.Module`, as `file.py:Name`, to come before the dense layers."""
    scaling: bool = True
    """Whether inputs and values are scaled to fit what the run sees. Scores never are."""
    dueling: bool = True
    """Whether the head is V + A - mean(A)."""
    layer_norm: bool = True
    """Whether the last dense layer is normalised."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """Of all layers but the head. `auto` is bf16 for pictures, where the hardware has it."""


class ActorsConfig(Section):
    count: Count | None = None
    """Rollout actors. Unset, it is fitted to the cores."""
    envs: Count = Field(default=16, le=65_536)
    """Environments in all, rounded up to the same number on each actor."""
    chunk_steps: Count = Field(default=128, le=65_536)
    """Steps that an actor plays before it sends them."""
    clip_rewards: bool = False
    """Whether training sees rewards clipped to [-1, 1]. Scores are never clipped."""
    cut_at_life_loss: bool = False
    """Whether a lost Atari life ends the return in training. Scores are always whole games."""


class ExplorationConfig(Section):
    start: Fraction = 1.0
    """Epsilon at the start."""
    base: Fraction = 0.4
    """Environment i of N settles at epsilon = base ^ (1 + spread * i / (N - 1))."""
    spread: Real = Field(default=7.0, ge=0)
    """See `base`."""
    decay_share: Fraction = 0.05
    """Share of the budget over which each epsilon moves from `start` to where it settles."""


class ReplayConfig(Section):
    capacity: Count = 100_000
    """Transitions held."""
    warmup_steps: Count = 1_000
    """Steps played before the first update."""
    samples_per_step: Positive = 16.0
    """Transitions sampled for each step after the warm-up."""
    keep_if_changed: bool = False
    """For one `resume`: keep the transitions and the schedules though the environment changed."""
    alpha: Fraction = 0.5
    """Sampling follows priority ^ alpha. 0 is uniform."""
    beta: Fraction = 0.4
    """Strength of the importance weights. 1 undoes the bias of prioritized sampling."""


class LearnerConfig(Section):
    batch_size: Count = Field(default=128, le=65_536)
    """Transitions in one update."""
    learning_rate: Positive = 1e-3
    """Adam's step size, or Q-learning's alpha, before it decays."""
    ramp_updates: Count = 100
    """Updates over which the step size first rises from nothing."""
    final_learning_rate_share: Positive = Field(default=0.1, le=1)
    """Share of `learning_rate` that is left, falling linearly, at the end of the budget."""
    adam_epsilon: Positive = 4e-5
    """The term added to Adam's denominator."""
    max_gradient_norm: Positive = 10.0
    """Gradients are scaled down to this norm."""
    double: bool = True
    """Whether the online network picks the action that the target network values."""
    munchausen: Fraction = 0.0
    """Weight of the log-policy in the target, which widens the gaps between actions. 0 is off."""
    munchausen_temperature: Positive = 0.03
    """Of the softmax policy in Munchausen targets, in units of reward."""
    target_period_steps: Count = 500
    """Steps between copies of the online network to the target network."""
    broadcast_period_steps: Count = 128
    """Steps between snapshots for the actors."""
    prefetch_samples: Count = Field(default=2_048, le=65_536)
    """Samples that are fetched, and given their targets, at once: at least one batch."""
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    """`auto` is CUDA where there is a GPU."""
    threads: Count | None = Field(default=None, le=1_024)
    """CPU threads. Unset, it is fitted to the cores and the network."""

    @property
    def target_temperature(self) -> float:
        """It is 0 where the target takes a plain maximum."""
        return self.munchausen_temperature if self.munchausen else 0.0


class PolicyConfig(Section):
    entropy_bonus: Real = Field(default=0.0, ge=0)
    """Weight of the policy's entropy in its objective."""
    critic_rate_factor: Positive = 3.0
    """The critic's learning rate, as a multiple of the actor's."""


class TableConfig(Section):
    bins: tuple[Annotated[tuple[Real, Real, Count], AfterValidator(_rising)], ...] = ()
    """For each continuous number observed: [low, high, count] of equal bins."""


class EvalConfig(Section):
    episodes: Count = 10
    """The fewest episodes in one evaluation."""
    least_steps: Whole = Field(default=0, ge=0)
    """Where episodes are short, an evaluation plays enough more to take about this many steps."""
    final_episodes: Count = 10
    """The fewest fresh episodes behind the score in the summary."""
    final_error: Positive | None = 0.03
    """The summary's score aims for a standard error of this share of it, within a bounded time."""
    clips: Whole = Field(default=4, ge=0)
    """The most clips for TensorBoard, spread over the budget. The last is of the best policy."""
    epsilon: Fraction = 0.0
    """Share of random actions in evaluation."""
    max_episode_steps: Count = 27_000
    """An evaluation episode is cut after this many steps, and counted as capped."""
    period_steps: Count = 2_000
    """The fewest training steps between evaluations."""
    share: Positive = 0.2
    """Evaluation steps for each training step, at most: a long evaluation delays the next."""
    solved_score: Real | None = None
    """The run stops once a policy's mean return is confirmed to reach this."""
    confirm_episodes: Count = Field(default=100, ge=2)
    """Fresh episodes that confirm it: their mean, less three standard errors, must reach it."""


class RecoveryConfig(Section):
    checkpoint_seconds: Positive = 60.0
    """The longest time between checkpoints. They come sooner while a command is young."""
    stall_seconds: Real = Field(default=30.0, ge=3)
    """On Ray, a part is replaced once one step, reset or update has taken this long."""
    restarts: Whole = Field(default=5, ge=0)
    """On Ray, the most restarts of one part in a row. The next failure ends the run."""


class Config(Section):
    algo: Annotated[Name, AnyCase] = "apex"
    """`apex`, `dqn`, `dueling-dqn`, `q-learning`, `reinforce` or `actor-critic`."""
    seed: Whole = Field(default=0, ge=0)
    """Seeds the networks, the environments, exploration and sampling."""
    steps: Count | None = 500_000
    """Budget in agent steps, summed over actors."""
    minutes: Positive | None = None
    """Budget in minutes from the command's start. Given alone, it lifts the default `steps`."""
    gamma: Fraction = 0.99
    """The discount for each step."""
    n_step: Count = Field(default=3, le=1_000)
    """Steps of reward in a transition before it bootstraps."""
    env: EnvConfig
    network: NetworkConfig = NetworkConfig()
    actors: ActorsConfig = ActorsConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    policy: PolicyConfig = PolicyConfig()
    table: TableConfig = TableConfig()
    eval: EvalConfig = EvalConfig()
    recovery: RecoveryConfig = RecoveryConfig()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.steps is None and self.minutes is None:
            raise ValueError("steps and minutes are both unset: the run would never end")
        if self.replay.warmup_steps > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({self.replay.warmup_steps:,}) is above "
                f"replay.capacity ({self.replay.capacity:,})"
            )
        if self.learner.batch_size > self.replay.capacity:
            raise ValueError(
                f"learner.batch_size ({self.learner.batch_size:,}) is above "
                f"replay.capacity ({self.replay.capacity:,})"
            )
        if self.algo == "q-learning" and self.learner.learning_rate > 1:
            raise ValueError("learner.learning_rate is Q-learning's alpha, so it is at most 1")
        return self

    @property
    def family(self) -> Family:
        return FAMILIES[self.algo]

    @property
    def actor_count(self) -> int:
        return self.actors.count or 1

    @property
    def envs_per_actor(self) -> int:
        return math.ceil(self.actors.envs / self.actor_count)

    @property
    def rounds_per_chunk(self) -> int:
        """In one round, each of an actor's environments takes a step."""
        return math.ceil(self.actors.chunk_steps / self.envs_per_actor)

    def updates_in(self, steps: int) -> float:
        return steps * self.replay.samples_per_step / self.learner.batch_size

    @property
    def batches_per_fetch(self) -> int:
        """The batches of a fetch share one target network, so they must fit within its period."""
        wanted = self.learner.prefetch_samples // self.learner.batch_size
        return max(1, min(wanted, int(self.updates_in(self.learner.target_period_steps))))

    def changed(self, section: str, **settings: Any) -> Self:
        update = getattr(self, section).model_copy(update=settings)
        return self.model_copy(update={section: update})
