"""Deep Q-learning (Mnih et al., 2015): double, dueling and n-step, with optional prioritised replay."""
