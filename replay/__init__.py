"""Where experience waits for the learner: the prioritized replay, or the on-policy queue."""
