"""The heavy rivals. Each gives candidate scorers, among which `experiments.compare` chooses."""
