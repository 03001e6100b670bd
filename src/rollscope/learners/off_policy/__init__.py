"""What SAC and DQN share: the replay buffer, and a learner that makes many small updates from it."""
