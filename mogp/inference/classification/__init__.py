"""Binary classification. Laplace's method and expectation propagation both replace each label by a Gaussian site."""
