"""Banks of Gaussian priors, weighted by their evidence: one for each kind of problem."""
