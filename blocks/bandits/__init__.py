"""The parts of a contextual bandit: its arms, and a linear model of their rewards."""
