"""Steps environments in batches. Importing this package registers GridWorld with Gymnasium."""

import gymnasium

for _name, _slip in (("GridWorld", 0.0), ("GridWorldStochastic", 0.1)):
    gymnasium.register(
        f"Rollick/{_name}-v0",
        entry_point=f"{__name__}.gridworld:GridWorld",
        max_episode_steps=100,
        kwargs={"slip": _slip},
    )
